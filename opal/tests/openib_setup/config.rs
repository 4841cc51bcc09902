use opal::btl::openib::config::{Config, Flags};
use opal::help::Result;
use opal::mca::{Parameter, Settings};

use crate::assert_says;

fn config(given: &[(&str, &str)]) -> Result<Config> {
    let flag = |(name, value): &(&str, &str)| (format!("btl_openib_{name}"), value.to_string());
    let no_files = ("mca_base_param_files".into(), "none".into());
    Config::new(&Settings::load_with(
        &given.iter().map(flag).chain([no_files]).collect::<Vec<_>>(),
    )?)
}

#[test]
fn the_defaults_use_every_port_and_leave_the_rest_to_the_device() {
    let config = Config::new(&Settings::default()).unwrap();
    assert_eq!(Parameter::named("btl_openib_max_btls").unwrap().default, "-1");
    assert_eq!((config.max_btls, config.gid_index, config.pkey), (None, None, None));
    assert_eq!((config.mtu, config.max_inline_data, config.use_eager_rdma), (None, None, None));
    assert_eq!((config.flags, config.apm_lmc), (Flags::all(), Some(0)));
}

#[test]
fn open_mpis_spellings_are_understood() {
    let read = config(&[
        ("if_include", "mlx5_0, mlx5_1:2,"),
        ("mtu", "4"),
        ("use_eager_rdma", "-1"),
        ("flags", "309"),
        ("pkey", "0x8001"),
        ("enable_apm_over_lmc", "-1"),
        ("enable_apm_over_ports", "1"),
        ("connect_timeout", "0"),
    ])
    .unwrap();
    let included = |device, port| read.if_include.iter().any(|name| name.matches(device, port));
    assert!(included("mlx5_0", 1) && included("mlx5_1", 2) && !included("mlx5_1", 1));
    assert_eq!((read.mtu, read.use_eager_rdma, read.pkey), (Some(2048), None, Some(1)));
    assert_eq!((read.apm_lmc, read.apm_ports, read.connect_timeout), (None, true, None));
    assert_eq!(read.flags, Flags::SEND | Flags::GET);
    assert_eq!(config(&[("flags", "Send, get")]).unwrap().flags, read.flags);
    assert_eq!(config(&[("use_eager_rdma", "0")]).unwrap().use_eager_rdma, Some(false));
}

#[test]
fn a_bad_value_is_refused_with_its_name_and_the_remedy() {
    for (name, value, remedy) in [
        ("if_include", "mlx5_0:0", "count from 1"),
        ("if_exclude", "mlx5_0 mlx5_1", "such as"),
        ("max_btls", "0", "1 to 255, or -1"),
        ("max_btls", "-2", "1 to 255, or -1"),
        ("max_btls", "all", "whole number"),
        ("gid_index", "256", "0 to 255"),
        ("receive_queues", "S,128", "3 to 7"),
        ("receive_queues", "S,128,8", "at least 65536"),
        ("eager_limit", "64", "from 128"),
        ("max_send_size", "2k", "from 4096"),
        ("mtu", "1500", "2048 or 4096"),
        ("max_inline_data", "1m", "0 to 4096"),
        ("use_eager_rdma", "perhaps", "true or false"),
        ("eager_rdma_num", "0", "from 2"),
        ("flags", "send,pull", "no \"pull\""),
        ("flags", "put", "without send"),
        ("ib_timeout", "32", "0 to 31"),
        ("ib_retry_count", "8", "0 to 7"),
        ("ib_rnr_retry", "8", "0 to 7"),
        ("ib_min_rnr_timer", "32", "0 to 31"),
        ("ib_service_level", "16", "0 to 15"),
        ("traffic_class", "256", "0 to 255"),
        ("relaxed_ordering", "perhaps", "true or false"),
        ("pkey", "0x10000", "0 to 65535"),
        ("cq_size", "0", "from 1"),
        ("btls_per_lid", "0", "1 to 8"),
        ("apm_lmc", "128", "0 to 127"),
    ] {
        assert_says(config(&[(name, value)]).unwrap_err(), &[name, remedy]);
    }
    let both = config(&[("if_include", "a"), ("if_exclude", "b")]);
    assert_says(both.unwrap_err(), &["unset one"]);
}

#[test]
fn a_misspelt_openib_is_noticed() {
    let error = Settings::load_with(&[("btl".into(), "opneib,self".into())]).unwrap_err();
    assert_says(error, &["did you mean openib"]);
}
