//! Decides which library names are redirected. It knows nothing of the loader.

const OURS: [&[u8]; 5] = [
    b"libmpi.so.12",
    b"libmpich.so.12",
    b"libmpi_abi.so.1",
    b"libmpifort.so.12",
    b"libmpichfort.so.12",
];
const OPEN_MPI: &[u8] = b"libmpi.so.40";
const OWN_FILE: &[u8] = b"libskein_audit.so";

/// What to do about a library that a program asks for.
#[derive(Debug, PartialEq)]
pub enum Action {
    Keep,
    /// Load this file from our directory instead.
    Redirect(&'static [u8]),
    OpenMpi,
}

/// Classifies a library by the last part of its path.
pub fn classify(path: &[u8]) -> Action {
    let (_, file) = split(path);
    // `libmpi.so.12.5.1` is a version of `libmpi.so.12`, and `libmpi.so.120` is not.
    let is = |soname: &[u8]| matches!(file.strip_prefix(soname), Some([] | [b'.', ..]));
    match OURS.into_iter().find(|soname| is(soname)) {
        Some(soname) => Action::Redirect(soname),
        None if is(OPEN_MPI) => Action::OpenMpi,
        None => Action::Keep,
    }
}

/// Our directory, with its last slash, if this environment variable is the list that names us.
pub fn own_directory(variable: &[u8]) -> Option<&[u8]> {
    let list = variable.strip_prefix(b"LD_AUDIT=")?.split(|&byte| byte == b':');
    list.map(split).find(|(_, file)| *file == OWN_FILE).map(|(directory, _)| directory)
}

fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let file_start = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    path.split_at_checked(file_start).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_classified_by_file_name() {
        assert_eq!(classify(b"libmpich.so.12"), Action::Redirect(b"libmpich.so.12"));
        assert_eq!(classify(b"/a b/libmpi.so.12.5.1"), Action::Redirect(b"libmpi.so.12"));
        assert_eq!(classify(b"../libmpi.so.40"), Action::OpenMpi);
        for other in ["", "libmpi.so.120", "xlibmpi.so.12", "/libmpi.so.12/libc.so.6"] {
            assert_eq!(classify(other.as_bytes()), Action::Keep, "{other}");
        }
    }

    #[test]
    fn our_directory_is_found_among_other_auditors() {
        let list = b"LD_AUDIT=/x/other.so:/a b/lib/libskein_audit.so:last.so";
        assert_eq!(own_directory(list), Some(&b"/a b/lib/"[..]));
        assert_eq!(own_directory(b"OLD_AUDIT=/lib/libskein_audit.so"), None);
    }
}
