use opal::btl::openib::ini::DeviceFiles;

use crate::{assert_says, mutated};

const SAMPLE: &str = "# One maker\n[First one]\nvendor_id = 0x10, 17\nvendor_part_id = 1,010\n\
    mtu = 2048 // bytes\nuse_eager_rdma = 1\n/* two\nlines */\nreceive_queues = S,65536,64\n\n\
    [Later]\nvendor_id = 16\nvendor_part_id = 8\nmtu = 512\nignore_device = 1\n";

fn parse(text: &str) -> DeviceFiles {
    DeviceFiles::parse(text, "a.ini").unwrap()
}

#[test]
fn the_default_file_knows_common_devices() {
    let files = DeviceFiles::load(&[]).unwrap();
    assert!(files.warnings.is_empty());
    for (vendor, part, expected) in [
        (0x2c9, 4099, (true, true, 2048, 128)),
        (0x15b3, 4123, (true, true, 4096, 256)),
        (0xffffff, 0, (true, true, 4096, 256)),
        (0x2c9, 1, (false, false, 1024, 128)),
    ] {
        let found = files.lookup(vendor, part);
        assert_eq!(
            (found.listed, found.use_eager_rdma, found.mtu, found.max_inline_data),
            expected
        );
    }
}

#[test]
fn a_section_covers_every_pairing_and_a_later_one_changes_only_its_keys() {
    let files = parse(&format!("{SAMPLE}[Rest]\nvendor_id=0\nvendor_part_id=0\nmax_inline_data=7"));
    for (vendor, part, mtu) in [(16, 1, 2048), (17, 1, 2048), (17, 8, 2048), (16, 8, 512)] {
        let found = files.lookup(vendor, part);
        assert_eq!((found.mtu, found.ignore_device, found.max_inline_data), (mtu, mtu == 512, 7));
        assert!(found.listed && found.use_eager_rdma);
        assert_eq!(found.receive_queues.unwrap().1, "a.ini:9");
    }
    assert!(!files.lookup(16, 10).listed);
}

#[test]
fn the_leftmost_file_wins_however_it_was_saved() {
    let directory = tempfile::tempdir().unwrap();
    let files = ["left", "right", "absent"].map(|name| directory.path().join(name));
    let left =
        "\u{feff}; mine\r\n[Mine]\r\n\tVENDOR_ID\t=\t0X10 \r\nVendor_Part_Id=1\r\nmtu=\"256\"";
    std::fs::write(&files[0], left).unwrap();
    std::fs::write(&files[1], SAMPLE).unwrap();
    let found = DeviceFiles::load(&files[..2]).unwrap().lookup(16, 1);
    assert_eq!((found.mtu, found.use_eager_rdma), (256, true));
    assert_says(DeviceFiles::load(&files).unwrap_err(), &["absent", "check the path"]);
}

#[test]
fn an_unknown_key_warns() {
    let files = parse(&format!("{SAMPLE}use_eagre_rdma = 0\nrdmacm_reject_causes_connect_error=1"));
    assert_eq!(files.warnings.len(), 1);
    assert_says(&files.warnings[0], &["a.ini:16", "did you mean use_eager_rdma"]);
    assert!(files.lookup(16, 8).use_eager_rdma);
}

#[test]
fn a_bad_line_is_refused_with_its_place() {
    let many = "1,".repeat(300);
    for (text, line, cause) in [
        ("\nmtu = 256", 2, "no section"),
        ("[a", 1, "[name]"),
        ("[a]\nmtu 256", 2, "key = value"),
        ("[a]\nmtu = 1500", 2, "2048 or 4096"),
        ("[a]\nvendor_id = 1 2", 2, "not a number"),
        ("[a]\nvendor_id = 0x100000000", 2, "not a number"),
        ("[a]\nuse_eager_rdma =", 2, "0 or 1"),
        ("[a]\nmax_inline_data = 5000", 2, "0 to 4096"),
        ("[a]\n\nreceive_queues = Q,1,2", 3, "capital"),
        ("[a]\nvendor_id = 1\n[b]", 1, "no vendor_part_id"),
        ("\n[a]\nvendor_part_id = 1", 2, "no vendor_id"),
        ("[a]\n/* open", 2, "not closed"),
        (&format!("[a]\nvendor_id={many}\nvendor_part_id={many}"), 1, "limit is 65536"),
    ] {
        let error = DeviceFiles::parse(text, "a.ini").unwrap_err();
        assert_says(error, &[&format!("a.ini:{line}: "), cause]);
    }
}

#[test]
fn mutated_files_are_refused_with_a_line_or_sound() {
    let words = ["\n", "[", "]", "=", ",", "#", "/*", "*/", "\"", "0x", "9", "-1", "é", "mtu", " "];
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..5000 {
        let text = mutated(&mut rng, SAMPLE, &words);
        match DeviceFiles::parse(&text, "a.ini") {
            Ok(files) => {
                accepted += 1;
                let mtu = files.lookup(16, 8).mtu;
                assert!(mtu.is_power_of_two() && (256..=4096).contains(&mtu), "{text}");
            }
            Err(error) => {
                let line: usize = error.to_string().split(':').nth(1).unwrap().parse().unwrap();
                assert!((1..=text.lines().count()).contains(&line), "{text}");
            }
        }
    }
    assert!(accepted > 500);
}
