//! What two ranks do to measure the route between them. Every byte is verified, and every wait has
//! a timeout.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use orte::proto::name::Name;

use super::report::{Measures, Outcome};
use crate::engine::Engine;
use crate::{Comm, Mpi, Request};

/// How long a message may take between ranks that are connected.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds allowed for connecting, if the transports have no limit or a longer one.
const LONGEST_CONNECT: u32 = 45;
/// A wait sleeps between its polls once it has lasted this long.
const SPIN: Duration = Duration::from_millis(100);

/// Round trips go on until there have been so many, or for this time.
const TRIPS: usize = 1000;
const TRIPS_TIME: Duration = Duration::from_millis(30);
const FEWEST_TRIPS: usize = 5;

/// A burst has this many messages. They grow until a burst takes much longer than the latency.
const BURST: usize = 4;
const SHORTEST_BURST: Duration = Duration::from_millis(25);
const LONGEST_BURST: Duration = Duration::from_millis(400);
const LENGTHS: [usize; 7] = [1, 61, 1021, 8191, 65_537, 400_009, 2 << 20];
/// How often the burst of the last length is repeated.
const REPEATS: usize = 3;

/// The data repeats after a prime number of bytes, so that a piece in the wrong place shows.
const PERIOD: usize = 65_521;

/// The tags of greetings, of the numbers that steer a pair, and of data.
const HELLO: u32 = 0;
const CONTROL: u32 = 1;
const DATA: u32 = 2;

/// Why a pair has failed.
type Fault = String;
type Buffers = Vec<Vec<u8>>;
/// Some requests, or the error that kept one of them from starting.
type Started<'a> = crate::Result<Vec<Request<'a, Vec<u8>>>>;

pub struct Prober<'a> {
    world: Comm<'a>,
    engine: &'a Engine,
    pattern: Pattern,
    /// The buffers are reused, so that they are mapped and registered only once.
    buffers: Buffers,
    /// The first wrong data from this partner. The test goes on, since the partner cannot know.
    corruption: Option<Fault>,
}

impl<'a> Prober<'a> {
    pub fn new(mpi: &'a Mpi, engine: &'a Engine) -> Self {
        engine.enter().on_lost_link(crate::core::OnLostLink::ReturnErrorsAndWait);
        let (pattern, buffers) = (Pattern::new(), Vec::new());
        Self { world: mpi.world(), engine, pattern, buffers, corruption: None }
    }

    /// Exchanges a message with all partners at once, so that unreachable ones share one timeout.
    /// Returns the outcomes of the partners that have failed.
    pub fn greet(&self, partners: impl Iterator<Item = u32>) -> BTreeMap<u32, Outcome> {
        let start = |partner| {
            let theirs = self.world.irecv(Vec::new(), partner, HELLO)?;
            Ok(vec![theirs, self.world.isend(Vec::new(), partner, HELLO)?])
        };
        let started = Vec::from_iter(partners.map(|partner| (partner, start(partner))));
        let connect = match self.engine.settings.btl_tcp_connect_timeout {
            0 => LONGEST_CONNECT,
            seconds => seconds.min(LONGEST_CONNECT),
        };
        let (since, timeout) = (Instant::now(), Duration::from_secs(connect.into()) + TIMEOUT);
        let fault = |(partner, pending): (u32, Started)| {
            let met = self.finish(partner, pending, (since, timeout), format_args!("a greeting"));
            Some((partner, Err(met.err()?)))
        };
        started.into_iter().filter_map(fault).collect()
    }

    /// Measures the pair, while `partner` does the same. Each times what it sends.
    pub fn measure(&mut self, partner: u32) -> Outcome {
        self.corruption = None;
        let leads = self.world.rank() < partner;
        let (mut latency, mut bandwidth) = (Duration::ZERO, 0.0);
        for sends in [leads, !leads] {
            if sends {
                latency = self.time_trips(partner)?;
                bandwidth = self.time_bursts(partner, latency)?;
            } else {
                self.answer_trips(partner)?;
                self.take_bursts(partner)?;
            }
        }
        let ((transport, device), latency) = (self.route(partner)?, latency.as_secs_f64() * 1e6);
        self.corruption.take().map_or(Ok(Measures { transport, device, latency, bandwidth }), Err)
    }

    /// Measures the latency, which is half of the median round trip.
    fn time_trips(&mut self, partner: u32) -> Result<Duration, Fault> {
        let (start, mut trips) = (Instant::now(), Vec::with_capacity(TRIPS));
        while trips.len() < FEWEST_TRIPS || trips.len() < TRIPS && start.elapsed() < TRIPS_TIME {
            let (sent, number) = (Instant::now(), trips.len() + 1);
            self.send_number(partner, number)?;
            if self.recv_number(partner)? != number {
                self.corruption
                    .get_or_insert("a message of 8 bytes came back with wrong data".into());
            }
            trips.push(sent.elapsed());
        }
        self.send_number(partner, 0)?;
        trips.sort_unstable();
        Ok(trips[trips.len() / 2] / 2)
    }

    fn answer_trips(&self, partner: u32) -> Result<(), Fault> {
        while let number @ 1.. = self.recv_number(partner)? {
            self.send_number(partner, number)?;
        }
        Ok(())
    }

    /// Measures the bandwidth: the best rate of the longest bursts, in megabytes a second.
    fn time_bursts(&mut self, partner: u32, latency: Duration) -> Result<f64, Fault> {
        let enough = (32 * latency).clamp(SHORTEST_BURST, LONGEST_BURST);
        let (mut step, mut repeats, mut best) = (0, 0, 0.0_f64);
        for burst in 0.. {
            let (len, mut buffers) = (LENGTHS[step], self.take_buffers(LENGTHS[step]));
            for (index, buffer) in buffers.iter_mut().enumerate() {
                self.pattern.fill(buffer, seed(self.world.rank(), partner, burst, index));
            }
            self.send_number(partner, len)?;
            self.recv_number(partner)?;
            let start = Instant::now();
            let sends = buffers.into_iter().map(|it| self.world.isend(it, partner, DATA)).collect();
            self.buffers = self.finish_burst(partner, sends, len)?;
            self.recv_number(partner)
                .map_err(|why| format!("after messages of {len} bytes, {why}"))?;
            let took = start.elapsed();
            best = best.max((BURST * len) as f64 / took.as_secs_f64() / 1e6);
            // A burst that took long may only have been held up, so it is tried again.
            let is_last = step + 1 == LENGTHS.len() || took >= enough;
            // Shorter bursts do not count, since they may have slipped past a rate limit.
            (step, repeats, best) =
                if is_last { (step, repeats + 1, best) } else { (step + 1, 0, 0.0) };
            if repeats > REPEATS {
                break;
            }
        }
        self.send_number(partner, 0).map(|()| best)
    }

    fn take_bursts(&mut self, partner: u32) -> Result<(), Fault> {
        for burst in 0.. {
            let len = match self.recv_number(partner)? {
                0 => break,
                len if LENGTHS.contains(&len) => len,
                _ => return Err("a message of 8 bytes arrived with wrong data".into()),
            };
            let buffers = self.take_buffers(len).into_iter();
            let receives = buffers.map(|it| self.world.irecv(it, partner, DATA)).collect();
            // This cannot fail while the receives are posted, because a short send waits for
            // nobody.
            let ready = self.send_number(partner, len);
            self.buffers = self.finish_burst(partner, receives, len)?;
            ready.and_then(|()| self.send_number(partner, len))?;
            for (index, buffer) in self.buffers.iter().enumerate() {
                let seed = seed(partner, self.world.rank(), burst, index);
                if let Some(at) = self.pattern.first_difference(buffer, seed) {
                    self.corruption.get_or_insert_with(|| {
                        format!("a message of {len} bytes arrived with wrong data at byte {at}")
                    });
                }
            }
        }
        Ok(())
    }

    fn take_buffers(&mut self, len: usize) -> Buffers {
        let mut buffers = std::mem::take(&mut self.buffers);
        buffers.resize_with(BURST, || Vec::with_capacity(LENGTHS[LENGTHS.len() - 1]));
        for buffer in &mut buffers {
            buffer.resize(len, 0);
        }
        buffers
    }

    fn send_number(&self, partner: u32, number: usize) -> Result<(), Fault> {
        let request = self.world.isend(number.to_le_bytes().into(), partner, CONTROL);
        self.finish_number(partner, request.map(|it| vec![it])).map(drop)
    }

    fn recv_number(&self, partner: u32) -> Result<usize, Fault> {
        let request = self.world.irecv(vec![0; size_of::<usize>()], partner, CONTROL);
        self.finish_number(partner, request.map(|it| vec![it]))
    }

    fn finish_number(&self, partner: u32, pending: Started<'a>) -> Result<usize, Fault> {
        let limit = (Instant::now(), TIMEOUT);
        let buffers = self.finish(partner, pending, limit, format_args!("a short message"))?;
        Ok(usize::from_le_bytes(*buffers[0].first_chunk().expect("a buffer keeps its length")))
    }

    fn finish_burst(&self, partner: u32, burst: Started<'a>, len: usize) -> Result<Buffers, Fault> {
        let what = format_args!("messages of {len} bytes (are the MTUs the same?)");
        self.finish(partner, burst, (Instant::now(), TIMEOUT), what)
    }

    /// Waits for the requests, and returns their buffers. If the pair fails, the buffers are
    /// leaked, since data may still arrive in them.
    fn finish(
        &self,
        partner: u32,
        pending: Started<'a>,
        (since, timeout): (Instant, Duration),
        what: std::fmt::Arguments<'_>,
    ) -> Result<Buffers, Fault> {
        let pending = pending.map_err(|error| error.to_string())?;
        while !pending.iter().all(Request::test) {
            let waited = since.elapsed();
            if waited < SPIN {
                continue;
            }
            let late = || format!("waited {} s in vain for {what}", timeout.as_secs());
            if let Some(fault) = self.loss_of(partner).or_else(|| (waited > timeout).then(late)) {
                std::mem::forget(pending);
                return Err(fault);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Some(fault) = self.loss_of(partner) {
            std::mem::forget(pending);
            return Err(fault);
        }
        let finished = pending.into_iter().map(|request| request.wait().map(|it| it.0));
        finished.collect::<crate::Result<_>>().map_err(|error| error.to_string())
    }

    fn name(&self, rank: u32) -> Name {
        Name { rank, ..self.engine.job().name() }
    }

    fn loss_of(&self, partner: u32) -> Option<Fault> {
        self.engine.enter().reason_for_loss(self.name(partner)).map(String::from)
    }

    /// The transport that carries the pair's messages now, and our interface or ports.
    fn route(&self, partner: u32) -> Result<(String, String), Fault> {
        let mut core = self.engine.enter();
        let link = core.link_to(self.name(partner)).map_err(|error| error.to_string())?;
        let transport = core.transports.name_of(link).replace("openib", "verbs");
        Ok((transport, core.transports.network.devices(link).join("+")))
    }
}

/// The seed differs for each message of a pair, so that stale data in a buffer is detected.
fn seed(from: u32, to: u32, burst: usize, index: usize) -> usize {
    from as usize * 7919 + to as usize * 104_729 + (burst * BURST + index) * 251
}

/// Bytes that look random. Each message copies them from an offset of its own.
struct Pattern(Vec<u8>);

impl Pattern {
    fn new() -> Self {
        let mut state = 0_u64;
        let next = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 56) as u8
        };
        Self(Vec::from_iter((0..PERIOD).map(next)).repeat(2))
    }

    fn at(&self, seed: usize, len: usize) -> &[u8] {
        &self.0[seed % PERIOD..][..len]
    }

    fn fill(&self, buffer: &mut [u8], seed: usize) {
        buffer.chunks_mut(PERIOD).for_each(|part| part.copy_from_slice(self.at(seed, part.len())));
    }

    fn first_difference(&self, buffer: &[u8], seed: usize) -> Option<usize> {
        let is_wrong = |(_, part): &(usize, &[u8])| *part != self.at(seed, part.len());
        let (index, part) = buffer.chunks(PERIOD).enumerate().find(is_wrong)?;
        let at = part.iter().zip(self.at(seed, part.len())).position(|(got, due)| got != due)?;
        Some(index * PERIOD + at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_byte_a_moved_page_and_an_old_message_show() {
        let (pattern, mut buffer) = (Pattern::new(), vec![0; 400_009]);
        pattern.fill(&mut buffer, seed(0, 1, 2, 3));
        assert_eq!(pattern.first_difference(&buffer, seed(0, 1, 2, 3)), None);
        assert!(pattern.first_difference(&buffer, seed(0, 1, 3, 3)).is_some());
        buffer[400_008] ^= 1;
        assert_eq!(pattern.first_difference(&buffer, seed(0, 1, 2, 3)), Some(400_008));
        buffer.copy_within(..4096, 65_536);
        assert!(pattern.first_difference(&buffer, seed(0, 1, 2, 3)) < Some(65_540));
    }
}
