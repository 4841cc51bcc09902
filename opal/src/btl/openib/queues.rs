//! Receive queues as `btl_openib_receive_queues` and the device files describe them. Owns the
//! notation, its defaults and its rules; knows nothing of devices or of how buffers are posted.

use std::fmt::{self, Display};

use crate::help::{Error, Result};

/// The most queues in one specification.
pub const MAX_QUEUES: usize = 8;
/// The smallest buffer. It holds the longest header.
pub const MIN_SIZE: usize = 64;
/// The least that the last queue's buffers hold.
pub const MIN_LAST_SIZE: usize = 4096;
/// The largest buffer.
pub const MAX_SIZE: usize = 1 << 30;
/// The largest value of any other field.
const MAX_COUNT: u32 = 1 << 24;

/// One receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    /// The bytes in each buffer, including the frame's header.
    pub size: usize,
    /// How many buffers it has when it is full. Above `low`.
    pub count: u32,
    /// The queue is refilled when this few buffers are left.
    pub low: u32,
    /// Whether the queue serves one peer or all.
    pub kind: Kind,
}

/// Whom a queue serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// There is one for each peer, and credits guard it.
    PerPeer {
        /// Credits are sent back on their own when this many are owed. Not 0.
        window: u32,
        /// The buffers for such messages, beyond `count`.
        reserve: u32,
    },
    /// All peers share it.
    Shared(Sharing),
    /// All peers share it, through XRC.
    Xrc(Sharing),
}

/// The fields of a queue that all peers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharing {
    /// The most sends that one peer has under way to it. Not 0.
    pub max_sends: u32,
    /// The buffers posted at first, from 1 to `count`.
    pub initial: u32,
    /// The queue grows when fewer buffers than this are left.
    pub limit: u32,
}

/// What the other parameters ask of the queues.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// `btl_openib_eager_limit`.
    pub eager_limit: usize,
    /// `btl_openib_max_send_size`.
    pub max_send_size: usize,
    /// `btl_openib_free_list_max`, if it is positive.
    pub free_list_max: Option<u32>,
    /// `btl_openib_btls_per_lid`.
    pub btls_per_lid: u32,
}

impl Needs {
    fn last_size(&self) -> usize {
        self.eager_limit.max(self.max_send_size).max(MIN_LAST_SIZE)
    }
}

impl Queue {
    /// The fields of a shared or XRC queue.
    pub fn sharing(&self) -> Option<Sharing> {
        match self.kind {
            Kind::PerPeer { .. } => None,
            Kind::Shared(sharing) | Kind::Xrc(sharing) => Some(sharing),
        }
    }

    /// Whether it is reached through XRC. If one queue of a list is, all are.
    pub fn is_xrc(&self) -> bool {
        matches!(self.kind, Kind::Xrc(_))
    }

    /// The most buffers that are ever posted to it.
    pub fn capacity(&self) -> u32 {
        match self.kind {
            Kind::PerPeer { reserve, .. } => self.count + reserve,
            Kind::Shared(_) | Kind::Xrc(_) => self.count,
        }
    }
}

impl Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { size, count, low, kind } = self;
        match kind {
            Kind::PerPeer { window, reserve } => {
                write!(f, "P,{size},{count},{low},{window},{reserve}")
            }
            Kind::Shared(sharing) | Kind::Xrc(sharing) => {
                let Sharing { max_sends, initial, limit } = sharing;
                let letter = if self.is_xrc() { 'X' } else { 'S' };
                write!(f, "{letter},{size},{count},{low},{max_sends},{initial},{limit}")
            }
        }
    }
}

/// The specification of `queues`, with every field written out.
pub fn describe(queues: &[Queue]) -> String {
    queues.iter().map(Queue::to_string).collect::<Vec<_>>().join(":")
}

/// Reads a specification, and applies the rules that need nothing else. The others are [`check`]'s.
pub fn parse(text: &str) -> Result<Vec<Queue>> {
    let mut queues = Vec::<Queue>::new();
    for one in text.split(':').map(str::trim).filter(|one| !one.is_empty()) {
        let refuse = |why: &str| Error::new(why).at(format_args!("queue \"{one:.60}\""));
        if queues.len() == MAX_QUEUES {
            return Err(refuse(&format!("the limit is {MAX_QUEUES} queues; remove some")));
        }
        let queue = parse_one(one).map_err(|why| refuse(&why))?;
        if let Some(previous) = queues.last() {
            if previous.is_xrc() != queue.is_xrc() {
                return Err(refuse("X cannot be mixed with P or S; make all queues X, or none"));
            }
            if previous.size >= queue.size {
                return Err(refuse("sizes must ascend; list the queues from smallest to largest"));
            }
        }
        queues.push(queue);
    }
    if queues.is_empty() {
        return Err(Error::new("there is no queue; write at least one, such as S,65536,256"));
    }
    Ok(queues)
}

fn parse_one(text: &str) -> Result<Queue, String> {
    let fields: Vec<&str> = text.split(',').map(str::trim).take(8).collect();
    let (most, form) = match fields[0] {
        "P" => (6, "size,num[,low[,window[,reserve]]]"),
        "S" | "X" => (7, "size,num[,low[,max_sends[,init[,limit]]]]"),
        _ => return Err("begin it with a capital P (per peer), S (shared) or X (XRC)".into()),
    };
    if !(3..=most).contains(&fields.len()) {
        return Err(format!("it needs 3 to {most} fields; write {},{form}", fields[0]));
    }
    let size = fields[1].parse().ok().filter(|size| (MIN_SIZE..=MAX_SIZE).contains(size));
    let size = size.ok_or_else(|| {
        format!("size cannot be \"{:.20}\"; write {MIN_SIZE} to {MAX_SIZE} bytes", fields[1])
    })?;
    let field = |index: usize, name: &str, least: u32, default: u32| match fields.get(index) {
        None | Some(&"") => Ok(default.clamp(1, MAX_COUNT)),
        Some(text) => {
            text.parse().ok().filter(|n| (least..=MAX_COUNT).contains(n)).ok_or_else(|| {
                format!(
                    "{name} cannot be \"{text:.20}\"; write a number from {least} to {MAX_COUNT}"
                )
            })
        }
    };

    let count = field(2, "num", 1, 256)?;
    let low = field(3, "low", 0, count - count / 4)?;
    if count <= low {
        return Err(format!("num ({count}) must be above low ({low}); raise num or lower low"));
    }
    if fields[0] == "P" {
        let window = field(4, "window", 1, 2 * (count - low))?;
        let reserve = field(5, "reserve", 0, 2 * count / window)?;
        return Ok(Queue { size, count, low, kind: Kind::PerPeer { window, reserve } });
    }
    let max_sends = field(4, "max_sends", 1, low / 4)?;
    let initial = field(5, "init", 1, count / 4)?;
    let limit = field(6, "limit", 0, first_limit(initial))?.max(u32::from(count > 1));
    for (name, value) in [("init", initial), ("limit", limit)] {
        if value > count {
            return Err(format!("{name} ({value}) is above num ({count}); lower it or raise num"));
        }
    }
    let sharing = Sharing { max_sends, initial, limit };
    let kind = if fields[0] == "X" { Kind::Xrc(sharing) } else { Kind::Shared(sharing) };
    Ok(Queue { size, count, low, kind })
}

fn first_limit(initial: u32) -> u32 {
    ((initial - initial / 4) / 4).max(1)
}

/// Holds `queues` against the other parameters, and returns the warnings.
pub fn check(queues: &[Queue], needs: &Needs) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let (last, needed) = (queues.last().map_or(0, |queue| queue.size), needs.last_size());
    if last < needed {
        return Err(Error::new(format_args!(
            "the last queue's size is {last} and must be at least {needed}, the largest of \
             btl_openib_eager_limit, btl_openib_max_send_size and {MIN_LAST_SIZE}; raise it"
        )));
    }
    if last > needed {
        warnings.push(format!(
            "the last queue's size is {last}, but no frame is longer than {needed}; lower it to \
             save memory, or raise btl_openib_max_send_size"
        ));
    }
    for queue in queues {
        if queue.is_xrc() && needs.btls_per_lid > 1 {
            return Err(Error::new("X queues need btl_openib_btls_per_lid 1; set that, or use S"));
        }
        if let Some(most) = needs.free_list_max.filter(|&most| most < queue.capacity()) {
            return Err(Error::new(format_args!(
                "queue \"{queue}\" needs {} buffers, but btl_openib_free_list_max is {most}; \
                 raise that, or lower num",
                queue.capacity()
            )));
        }
        if let Kind::PerPeer { window, .. } = queue.kind
            && queue.count - queue.low > window
        {
            warnings.push(format!(
                "queue \"{queue}\": num - low is above the window, which slows the return of \
                 credits; raise low or the window"
            ));
        }
    }
    Ok(warnings)
}

/// The queues to use when nobody chose any. They are shared, and start with about 4 MiB of buffers
/// in all; on iWARP, where a send must never find its queue empty, they are per peer.
pub fn default(needs: &Needs, iwarp: bool) -> Vec<Queue> {
    let last = needs.last_size();
    let mut sizes = vec![256, 2048, needs.eager_limit.max(2048), last];
    sizes.dedup();
    let queue = |size: usize| {
        let bytes = if size == last { 2304 << 10 } else { 1152 << 10 };
        let initial = (bytes / size).clamp(8, 256) as u32;
        if iwarp {
            let count = (initial / 2).max(8);
            let kind = Kind::PerPeer { window: count / 2, reserve: 4 };
            return Queue { size, count, low: count - count / 4, kind };
        }
        // Growth stops at 64 MiB, unless the buffers are huge.
        let count = ((64 << 20) / size).clamp(32, 1024) as u32;
        let sharing = Sharing { max_sends: initial.min(64), initial, limit: first_limit(initial) };
        Queue { size, count, low: count - 16, kind: Kind::Shared(sharing) }
    };
    sizes.into_iter().map(queue).collect()
}
