//! PMI's text for which ranks share a node. Does no I/O.

use crate::proto::nodes::number_nodes;

/// How deep the brackets of a mapping may go.
const DEPTH_LIMIT: usize = 16;

/// The node of each of `size` ranks, or `None` unless `text` is a whole `PMI_process_mapping`.
///
/// That is `(vector,LIST)`, which repeats until every rank is placed. An item of a list is
/// `(first node,nodes,ranks on each)`, one rank's node, or `[LIST]`, and `xCOUNT` may follow it.
pub fn read_mapping(text: &str, size: usize) -> Option<Vec<u32>> {
    let mut reader = Reader { rest: text.strip_prefix("(vector,")?, nodes: Vec::new(), size };
    reader.list(0)?;
    (reader.rest == ")").then(|| number_nodes(reader.nodes.iter().cycle().take(size)))
}

/// The `PMI_process_mapping` that gives each rank its node, in the plain form that all readers know.
pub fn write_mapping(nodes: impl IntoIterator<Item = u32>) -> String {
    // Each block is a first node, a number of nodes, and the ranks on each.
    let mut blocks = Vec::<(u32, u32, usize)>::new();
    for run in number_nodes(nodes).chunk_by(u32::eq) {
        match blocks.last_mut() {
            Some((first, count, each)) if *first + *count == run[0] && *each == run.len() => {
                *count += 1
            }
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    // Readers repeat the list until every rank is placed, and may stop within a block.
    let repeats = |period: &usize| {
        let (last, whole) = blocks.split_last().expect("there is a block for each period");
        let model = blocks[whole.len() % period];
        whole.iter().enumerate().all(|(at, block)| *block == blocks[at % period])
            && (last.0, last.2) == (model.0, model.2)
            && last.1 <= model.1
    };
    let period = (1..=blocks.len()).find(repeats).unwrap_or(0);
    let blocks =
        blocks[..period].iter().map(|(first, count, each)| format!(",({first},{count},{each})"));
    format!("(vector{})", blocks.collect::<String>())
}

struct Reader<'a> {
    rest: &'a str,
    /// Never longer than `size`, whatever counts the text has.
    nodes: Vec<u32>,
    size: usize,
}

impl Reader<'_> {
    fn list(&mut self, depth: usize) -> Option<()> {
        loop {
            let start = self.nodes.len();
            self.item(depth)?;
            if self.take('x').is_some() {
                let length = (self.nodes.len() - start).saturating_mul(self.count()? as usize);
                let missing = self.size.min(start.saturating_add(length)) - self.nodes.len();
                for from in start..start + missing {
                    self.nodes.push(self.nodes[from]);
                }
            }
            if self.take(',').is_none() {
                return Some(());
            }
        }
    }

    fn item(&mut self, depth: usize) -> Option<()> {
        if depth < DEPTH_LIMIT && self.take('[').is_some() {
            self.list(depth + 1)?;
            return self.take(']');
        }
        let is_block = self.take('(').is_some();
        let first = self.number()?;
        let (mut nodes, mut each) = (1, 1);
        if is_block {
            nodes = self.take(',').and_then(|()| self.count())?;
            each = self.take(',').and_then(|()| self.count())?;
            self.take(')')?;
        }
        let block =
            (first..first.checked_add(nodes)?).flat_map(|node| (0..each).map(move |_| node));
        self.nodes.extend(block.take(self.size - self.nodes.len()));
        Some(())
    }

    fn take(&mut self, mark: char) -> Option<()> {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest)
    }

    fn number(&mut self) -> Option<u32> {
        let (digits, rest) = self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit())?);
        self.rest = rest;
        digits.parse().ok()
    }

    fn count(&mut self) -> Option<u32> {
        self.number().filter(|&count| count > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_mapping_reads_back() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let nodes = Vec::from_iter((0..random.usize(1..12)).map(|_| random.u32(..3)));
            let text = write_mapping(nodes.iter().copied());
            assert_eq!(read_mapping(&text, nodes.len()), Some(number_nodes(&nodes)), "{text}");
        }
        assert_eq!(write_mapping((0..1001).map(|rank| rank % 8)), "(vector,(0,8,1))");
    }

    const MAPPINGS: [(&str, &[u32]); 6] = [
        ("(vector,(0,2,2))", &[0, 0, 1, 1]),
        ("(vector,(0,2,1))", &[0, 1, 0, 1, 0]),
        ("(vector,(0,3,1),(0,2,1))", &[0, 1, 2, 0, 1]),
        ("(vector,[(0,2,1)]x2,0)", &[0, 1, 0, 1, 0]),
        ("(vector,7,[[3]x2,5]x2,7)", &[0, 1, 1, 2, 1, 1, 2, 0]),
        ("(vector,[(0,4000000000,4000000000)]x4000000000)", &[0, 0, 0]),
    ];

    #[test]
    fn mappings_are_read_only_when_whole() {
        for (text, nodes) in MAPPINGS {
            assert_eq!(read_mapping(text, nodes.len()).as_deref(), Some(nodes), "{text}");
            assert!((0..text.len()).all(|cut| read_mapping(&text[..cut], nodes.len()).is_none()));
        }
        let deep = format!("(vector,{}", "[".repeat(60_000));
        for text in ["(vector,(0,0,1))", "(vector,(4294967295,2,1))", "(vector,[0]x0)", &deep] {
            assert_eq!(read_mapping(text, 4), None);
        }
    }

    #[test]
    fn a_damaged_mapping_places_every_rank_or_none() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let mut text: Vec<_> = MAPPINGS[random.usize(..MAPPINGS.len())].0.chars().collect();
            let at = random.usize(..text.len());
            let mark = random.choice(['(', ')', '[', ']', ',', 'x', '0', '9', '-', 'é']).unwrap();
            text.splice(at..at + random.usize(..2), [mark]);
            let size = random.usize(1..20);
            if let Some(nodes) = read_mapping(&String::from_iter(text), size) {
                assert!(nodes.len() == size && nodes.iter().all(|&node| (node as usize) < size));
            }
        }
    }
}
