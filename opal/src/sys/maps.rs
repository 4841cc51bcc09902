//! What kind of memory lies at an address of this process.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// The size of a page.
pub fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The whole mappings that hold `range`, if all are private and have no file behind them.
pub fn private_anonymous(range: &Range<usize>) -> Option<Range<usize>> {
    let maps = File::open("/proc/self/maps").ok()?;
    cover(range, |address| query(&maps, address)).unwrap_or_else(|_| scan(range, &maps))
}

struct Mapping {
    range: Range<usize>,
    private_anonymous: bool,
}

/// The extent of the mappings that hold `range`, if all are private and anonymous and there is no
/// gap. `next` gives the first mapping that ends after an address.
fn cover(
    range: &Range<usize>,
    mut next: impl FnMut(usize) -> io::Result<Mapping>,
) -> io::Result<Option<Range<usize>>> {
    let (mut start, mut end) = (range.start, range.start);
    while end < range.end {
        let mapping = next(end)?;
        if mapping.range.start > end || !mapping.private_anonymous {
            return Ok(None);
        }
        (start, end) = (start.min(mapping.range.start), mapping.range.end);
    }
    Ok(Some(start..end))
}

/// Finds the first mapping that ends after `address` with `PROCMAP_QUERY`, which Linux has from
/// 6.11. Its cost does not grow with the number of mappings.
fn query(maps: &File, address: usize) -> io::Result<Mapping> {
    const COVERING_OR_NEXT: u64 = 0x10;
    const SHARED: u64 = 0x08;
    let mut words = [0_u64; 13];
    let size = size_of_val(&words) as u64;
    words[..3].copy_from_slice(&[size, COVERING_OR_NEXT, address as u64]);
    let request = libc::_IOWR::<[u64; 13]>(b'f'.into(), 17);
    // SAFETY: `words` is a `struct procmap_query` that asks for no name and no build id.
    Errno::result(unsafe { libc::ioctl(maps.as_raw_fd(), request, &raw mut words) })?;
    let [_, _, _, start, end, flags, _, _, inode, device, ..] = words;
    let private_anonymous = flags & SHARED == 0 && inode == 0 && device == 0;
    Ok(Mapping { range: start as usize..end as usize, private_anonymous })
}

fn scan(range: &Range<usize>, maps: &File) -> Option<Range<usize>> {
    let (mut maps, mut line) = (BufReader::new(maps), Vec::new());
    let next = |address| loop {
        line.clear();
        maps.read_until(b'\n', &mut line)?;
        let mapping = parse(&line).ok_or(io::ErrorKind::InvalidData)?;
        if mapping.range.end > address {
            return Ok(mapping);
        }
    };
    cover(range, next).ok()?
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.split(u8::is_ascii_whitespace).map_while(|f| str::from_utf8(f).ok());
    let (start, end) = fields.next()?.split_once('-')?;
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    let (mode, device, inode) = (fields.next()?, fields.nth(1)?, fields.next()?);
    let private_anonymous = mode.ends_with('p') && device == "00:00" && inode == "0";
    Some(Mapping { range, private_anonymous })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_and_the_query_tell_heap_from_files_and_holes() {
        let heap = Box::new(0_u8);
        let code = page_size as fn() -> usize as usize;
        for (address, anonymous) in [(&raw const *heap as usize, true), (code, false), (1, false)] {
            let range = address..address + 1;
            let maps = File::open("/proc/self/maps").unwrap();
            for found in [private_anonymous(&range), scan(&range, &maps)] {
                assert_eq!(found.map(|whole| whole.contains(&address)), anonymous.then_some(true));
            }
        }
    }

    #[test]
    fn a_file_name_need_not_be_text() {
        let mapping = parse(b"1000-3000 rw-p 00000000 08:01 77   /a \xff b\n").unwrap();
        assert_eq!((mapping.range, mapping.private_anonymous), (0x1000..0x3000, false));
    }
}
