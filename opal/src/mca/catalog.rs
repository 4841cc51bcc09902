//! Every parameter, once: its name, type, default and help. Knows nothing of where values come from.
//!
//! After a change, `UPDATE_DOCS=1 cargo test -p opal --test parameters` rewrites the table in
//! `docs/parameters.md`.

use super::{Components, Shown};

// An entry is `name | other names: type = "default as a user writes it";`. A `usize` is a size in
// bytes. An `Option` is `None` when its text is empty.
super::settings::catalog! {
    /// The transports to use: a list such as `self,sm`, or `^sm` for all but those named.
    btl: Components = "";
    /// Whether MPI and OpenSHMEM traffic between hosts is encrypted. If so, all of it goes over
    /// TCP.
    btl_encrypt: bool = "false";
    /// If above 0, the transports report on standard error what they do.
    btl_base_verbose: u32 = "0";
    /// The devices and ports that verbs uses, such as `mlx5_0,mlx5_1:2`. By default it uses all
    /// that are active.
    btl_openib_if_include: Option<String> = "";
    /// Devices and ports to leave out, written as in `btl_openib_if_include`.
    btl_openib_if_exclude: Option<String> = "";
    /// The most ports that a rank uses. It prefers the fastest and nearest. -1 means up to 6 ports
    /// on up to 4 devices.
    btl_openib_max_btls: i32 = "-1";
    /// The index of the GID to use on each port. On InfiniBand the default is 0. On RoCE it is the
    /// first GID of version 2 with an IPv4 address, or else of version 2, or else of version 1.
    btl_openib_gid_index: Option<u32> = "";
    /// Files of settings for each kind of device, separated by colons. The leftmost wins. The
    /// default is `share/openmpi/mca-btl-openib-device-params.ini` in the installation, or a
    /// built-in copy.
    btl_openib_device_param_files: Option<String> = "";
    /// Whether there is a warning for a device that no file of `btl_openib_device_param_files`
    /// lists.
    btl_openib_warn_no_device_params_found: bool = "true";
    /// If above 0, a rank reports on standard error which devices, ports and settings it chooses.
    btl_openib_verbose: u32 = "0";
    /// Up to 8 receive queues in ascending order of size, separated by colons. Write a per-peer
    /// queue as `P,size,num[,low[,window[,reserve]]]`, a shared one as
    /// `S,size,num[,low[,max_sends[,init[,limit]]]]`, and an XRC one like a shared one with `X`. By
    /// default the device file decides, or else the queues are shared (per peer on iWARP).
    btl_openib_receive_queues: Option<String> = "";
    /// The largest frame, with its header, that is sent over verbs before its receive is posted.
    btl_openib_eager_limit: usize = "12288";
    /// The largest frame, with its header, that goes to a receive queue. It must be at least 4096.
    btl_openib_max_send_size: usize = "65536";
    /// The largest packet: 256, 512, 1024, 2048 or 4096, or the codes 1 to 5 for those sizes. By
    /// default the device file decides. A port or a peer with a smaller MTU lowers it.
    btl_openib_mtu: Option<u32> = "";
    /// The most bytes that are copied inline into a work request. With -1 the device file decides.
    btl_openib_max_inline_data: i32 = "-1";
    /// Whether small messages to frequent peers are written straight into a ring buffer (eager
    /// RDMA): true or false. If it is unset or -1, the device file decides.
    btl_openib_use_eager_rdma: Option<String> = "";
    /// The number of slots in each ring of eager RDMA.
    btl_openib_eager_rdma_num: u32 = "64";
    /// How many messages must come from a peer before it is given a ring for eager RDMA.
    btl_openib_eager_rdma_threshold: u32 = "16";
    /// The most peers that are given a ring for eager RDMA.
    btl_openib_max_eager_rdma: u32 = "16";
    /// The operations that verbs may use: a list of `send`, `put`, `get` and `atomics`. Large
    /// messages go by put, or by get if `put` is left out.
    btl_openib_flags: String = "send,put,get,atomics";
    /// An unacknowledged packet is sent again after 4.096 microseconds times 2 to this power, which
    /// may be up to 31. 0 means never.
    btl_openib_ib_timeout: u32 = "16";
    /// How often a packet is sent again before its connection fails, up to 7. With 7, Soft-RoCE never
    /// gives up, and so never changes to another port.
    btl_openib_ib_retry_count: u32 = "6";
    /// How often a send that finds no receive buffer is tried again, up to 7, which means for ever.
    btl_openib_ib_rnr_retry: u32 = "7";
    /// How long a send that found no receive buffer waits before it is tried again, in InfiniBand's
    /// code: 1 is 0.01 ms, 12 is 0.64 ms, 31 is 492 ms and 0 is 655 ms.
    btl_openib_ib_min_rnr_timer: u32 = "12";
    /// The service level, up to 15.
    btl_openib_ib_service_level: u32 = "0";
    /// The traffic class, up to 255. On RoCE v2 it is four times the DSCP plus the ECN bits, and
    /// defaults to the port's own class if the driver has one, or else to 106 (DSCP 26). Elsewhere
    /// the default is 0.
    btl_openib_traffic_class: Option<u32> = "";
    /// Whether the buffers of long messages are registered with PCIe relaxed ordering: true or
    /// false. If it is unset or -1, that is done only on AMD processors.
    btl_openib_relaxed_ordering: Option<String> = "";
    /// The key of the partition to use. Ports outside it are left out. 0 means the first partition
    /// of which a port is a full member.
    btl_openib_pkey | btl_openib_ib_pkey_val: u32 = "0";
    /// The least number of entries in a completion queue, if the device allows so many.
    btl_openib_cq_size: u32 = "8192";
    /// The most buffers of one size. -1 means no limit.
    btl_openib_free_list_max: i32 = "-1";
    /// How many connections to a peer each port carries, up to 8.
    btl_openib_btls_per_lid: u32 = "1";
    /// How many of a port's additional LIDs serve as alternate paths. -1 means all that its LMC
    /// gives.
    btl_openib_apm_lmc | btl_openib_enable_apm_over_lmc: i32 = "0";
    /// Whether another port of the same device serves as an alternate path.
    btl_openib_apm_ports | btl_openib_enable_apm_over_ports: bool = "false";
    /// Seconds for which a peer may be unreachable on every port before the job ends. After a tenth
    /// of this time TCP is tried, and the job continues if that reaches the peer. 0 means no limit.
    btl_openib_connect_timeout: u32 = "15";
    /// The most queue pairs that a rank creates on one device. At this limit it closes idle
    /// connections. 0 divides seven eighths of the device's queue pairs among the job's ranks on
    /// the host.
    btl_openib_max_queue_pairs: u32 = "0";
    /// The largest message that is sent through shared memory before its receive is posted.
    btl_sm_eager_limit | btl_vader_eager_limit: usize = "64k";
    /// Whether large messages may be copied by the kernel straight from one rank to another.
    btl_sm_single_copy: bool = "true";
    /// Seconds for which a rank tries to connect to a peer on the network. A connection that makes
    /// no progress for this long is also replaced. 0 means no limit.
    btl_tcp_connect_timeout: u32 = "15";
    /// The interfaces for messages and the control channel, as names or subnets, such as
    /// `ib0,10.1.0.0/16`. The default is all that are up. `HYDRA_IFACE` sets it too.
    btl_tcp_if_include | oob_tcp_if_include | prte_if_include: Option<String> = "";
    /// Interfaces to leave out, written as in `btl_tcp_if_include`.
    btl_tcp_if_exclude | oob_tcp_if_exclude | prte_if_exclude: Option<String> = "";
    /// The TCP and UDP ports to listen on, for messages and the control channel, such as
    /// `50000-50999,52000`. By default the kernel chooses. `MPIEXEC_PORT_RANGE` and
    /// `MPICH_PORT_RANGE` set it too.
    btl_tcp_ports | oob_tcp_dynamic_ipv4_ports | oob_tcp_dynamic_ipv6_ports: Option<String> = "";
    /// The first port to listen on, if `btl_tcp_ports` is unset.
    btl_tcp_port_min_v4 | btl_tcp_port_min_v6: Option<u32> = "";
    /// How many ports may be used, counting from `btl_tcp_port_min_v4`, or from 1024 if that is
    /// unset.
    btl_tcp_port_range_v4 | btl_tcp_port_range_v6: Option<u32> = "";
    /// The largest message that is sent over TCP before its receive is posted.
    btl_tcp_eager_limit: usize = "256k";
    /// Whether buffers stay registered with a verbs device between messages.
    rcache_enable | mpi_leave_pinned | opal_leave_pinned: bool = "true";
    /// The most memory that stays registered with each verbs device between messages. 0 means no
    /// limit.
    rcache_size_limit | mpool_rdma_rcache_size_limit: usize = "2g";
    /// Whether one-sided RDMA has its own verbs endpoint, separate from that of messages.
    hw_rdma_channel: bool = "false";
    /// Whether `MPI_Init` makes every connection. Otherwise each is made on first use.
    bulk_connect | mpi_preconnect_all | mpi_preconnect_mpi: bool = "false";
    /// The memory that a rank may use for messages which arrive before their receives. When it is
    /// used up, senders hold their messages back.
    mtl_flowctl_budget: usize = "64m";
    /// Seconds for which a rank that holds up senders, and every rank that could end its wait, must
    /// have waited in MPI before `mtl_flowctl_budget` doubles.
    mtl_flowctl_stall: u32 = "1";
    /// The most that `mtl_flowctl_budget` grows to. A deadlock at this limit ends the job.
    mtl_flowctl_max_budget: usize = "2g";
    /// Whether `mtl_flowctl_budget` stays fixed, however long senders wait.
    mtl_flowctl_strict: bool = "false";
    /// The most shared memory that a rank contributes to collectives. Each communicator takes about
    /// 260 KiB, and those that do not fit use messages.
    coll_sm_max_memory: usize = "8m";
    /// Whether a waiting rank yields its CPU instead of spinning. By default it does so when the
    /// CPUs are oversubscribed.
    mpi_yield_when_idle: Option<bool> = "";
    /// Parameters that rank 0 prints at start-up, with their sources: a list of `all`, `default`,
    /// `file`, `api` and `enviro`.
    mpi_show_mca_params: Shown = "";
    /// Whether ranks check their calls against each other's, as with `--check`.
    mpi_check: bool = "false";
    /// Whether `mpirun` ends with a profile of the MPI calls, as with `--profile`.
    mpi_profile: bool = "false";
    /// The file to which `mpirun` writes every MPI call, as with `--timeline`.
    mpi_timeline: Option<String> = "";
    /// The most calls of each rank that are written to `mpi_timeline`.
    mpi_timeline_limit: u32 = "1000000";

    /// Parameter files to read in place of the user's and the installation's, separated by commas,
    /// or `none`. The leftmost wins.
    mca_base_param_files | mca_param_files: Option<String> = "";
    /// The files of `-am`, separated by colons.
    mca_base_param_file_prefix: Option<String> = "";
    /// The files of `--tune`, separated by commas.
    mca_base_envar_file_prefix: Option<String> = "";
    /// Directories, separated by colons, in which `-am` and `--tune` files are looked for. The
    /// default is `share/openmpi/amca-param-sets` in the installation, and the working directory.
    mca_base_param_file_path: Option<String> = "";
    /// Directories searched before those of `mca_base_param_file_path`.
    mca_base_param_file_path_force: Option<String> = "";
    /// Variables for the ranks, as with `-x`: `NAME=VALUE` or `NAME`, separated by semicolons.
    mca_base_env_list: Option<String> = "";
    /// What separates the entries of `mca_base_env_list`.
    mca_base_env_list_delimiter: String = ";";

    /// Whether the job takes snapshots even if no directory is named. `-am ft-enable-cr` sets it.
    ft_cr_enabled: bool = "false";
    /// Where snapshots are kept, as with `--checkpoint-dir`. If only `ft_cr_enabled` is set, they
    /// are kept in the home directory.
    sstore_base_global_snapshot_dir | snapc_base_global_snapshot_dir: Option<String> = "";
    /// The name of a new job's directory inside the checkpoint directory. The default is
    /// `ompi_global_snapshot_PID.ckpt`.
    sstore_base_global_snapshot_ref | snapc_base_global_snapshot_ref: Option<String> = "";
    /// The most bytes of old file contents that a host saves between two snapshots, so that a
    /// restart can undo the job's changes. At half of this limit a snapshot is taken.
    sstore_base_undo_limit: usize = "16g";
    /// Whether changes to files are recorded. If not, a whole process can resume only from a
    /// snapshot that has ended the job.
    sstore_base_watch_files: bool = "true";
    /// Seconds between snapshots, as with `--checkpoint-every`.
    snapc_base_period: Option<String> = "";
    /// The signal that makes `mpirun` take a snapshot and end the job, as with
    /// `--checkpoint-on-signal`.
    snapc_base_signal: Option<String> = "";

    /// What carries control messages between `mpirun` and its daemons: `tcp`, or `ud` for
    /// datagrams.
    oob: Components = "tcp";
    /// What carries the datagrams of `oob ud`: `verbs` or `udp`. If both are listed, verbs is used
    /// when `mpirun`'s host has an active port.
    oob_ud_carrier: Components = "verbs,udp";
    /// The hostfile to use when the command line names no hosts.
    orte_default_hostfile | prte_default_hostfile: Option<String> = "";
    /// The directory of Skein MPI's temporary files, as with `--tmpdir`. The default is `TMPDIR`.
    orte_tmpdir_base | prte_tmpdir_base: Option<String> = "";
    /// Whether host names keep their domains.
    orte_keep_fqdn_hostnames | prte_keep_fqdn_hostnames: bool = "false";
    /// Whether a rank that exits with a status other than 0 ends the job.
    orte_abort_on_non_zero_status | prte_abort_on_non_zero_status | state_base_error_non_zero_exit: bool = "true";
    /// Whether a rank may exit without calling `MPI_Finalize`.
    orte_allowed_exit_without_sync | prte_allowed_exit_without_sync: bool = "false";
    /// Whether a rank that `srun` or MPICH's `mpiexec` started uses PMI-2 without trying PMI-1.
    orte_pmi2: bool = "false";
    /// The `libpmix.so.2` that a rank loads under a PMIx launcher. By default it is the launcher's
    /// own if the rank can find that, or else the one that the dynamic loader finds.
    orte_pmix_library: Option<String> = "";
    /// Seconds for which `MPI_Init` waits for the ranks of other hosts under `srun --mpi=pmix`, or 0
    /// for no limit. Keep it at Slurm's `PMIxTimeout`, after which those ranks can no longer join.
    orte_pmix_timeout: u32 = "300";
    /// The allocators to ask: a list of `slurm`, `pbs`, `lsf`, `sge`, `alps`, `loadleveler` and
    /// `cobalt`, or `^slurm` for all but those named. `hostfile` alone asks no scheduler.
    ras: Components = "";
    /// If above 0, `mpirun` reports on standard error what each allocator answers.
    ras_base_verbose: u32 = "0";
    /// The priority of Slurm's allocation. Of the allocators that apply, the one with the highest
    /// priority is used.
    ras_slurm_priority: u32 = "50";
    /// Whether there is a slot for each CPU of a Slurm job, and not for each task.
    ras_slurm_use_entire_allocation: bool = "false";
    /// The priority of PBS's allocation.
    ras_pbs_priority | ras_tm_priority: u32 = "100";
    /// The directory of PBS's node files, if `PBS_NODEFILE` is not set.
    ras_pbs_nodefile_dir | ras_tm_nodefile_dir: Option<String> = "/var/torque/aux";
    /// Whether PBS's node file names each host only once, in which case each host has `PBS_PPN`
    /// slots.
    ras_pbs_smp | ras_tm_smp: bool = "false";
    /// The priority of LSF's allocation.
    ras_lsf_priority: u32 = "75";
    /// The priority of Grid Engine's allocation.
    ras_sge_priority | ras_gridengine_priority: u32 = "100";
    /// The priority of an ALPS reservation.
    ras_alps_priority: u32 = "110";
    /// ALPS's `appinfo` file. By default its directory comes from ALPS's configuration.
    ras_alps_appinfo_file: Option<String> = "";
    /// How many times a missing or short `appinfo` file is read.
    ras_alps_appinfo_read_attempts: u32 = "10";
    /// The file that holds the output of `alps-layout`. The default is `etc/alps-layout.conf` in
    /// the installation.
    ras_alps_layout_file: Option<String> = "";
    /// The program that lists ALPS's reservations.
    ras_alps_apstat_cmd: Option<String> = "apstat";
    /// Whether a host may run more ranks than it has slots.
    rmaps_base_oversubscribe: bool = "false";
    /// Whether more ranks than slots are refused even without a hostfile, as with
    /// `--nooversubscribe`.
    rmaps_base_no_oversubscribe: bool = "false";
    /// Whether `mpirun`'s own host gets no ranks, as with `--nolocal`.
    rmaps_base_no_schedule_local: bool = "false";
    /// The default for `--rankfile`.
    rmaps_rank_file_path | orte_rankfile: Option<String> = "";
    /// Whether the numbers in a rankfile are the kernel's CPU numbers, and not indexes of cores.
    rmaps_rank_file_physical: bool = "false";
    /// The default for `--map-by`.
    rmaps_base_mapping_policy | rmaps_default_mapping_policy | rmaps_base_schedule_policy | mapby | prte_map_by: Option<String> = "";
    /// The default for `--rank-by`.
    rmaps_base_ranking_policy | rmaps_default_ranking_policy | rankby | prte_rank_by: Option<String> = "";
    /// The default for `--bind-to`.
    hwloc_base_binding_policy | hwloc_default_binding_policy | bindto | prte_bind_to: Option<String> = "";
    /// Whether `mpirun` prints each rank's binding, as with `--report-bindings`.
    hwloc_base_report_bindings: bool = "false";
    /// Whether the standard output of a rank is a terminal, so that `printf` writes each line at
    /// once. If false it is a pipe, which carries bulk data faster.
    iof_base_use_pty: bool = "true";
    /// The most standard input from a pipe or terminal that is kept for a restart. A job that is
    /// given more cannot be restarted.
    iof_base_input_limit: usize = "1g";
    /// Seconds between the SIGTERM and the SIGKILL with which `mpirun` ends a rank.
    odls_base_sigkill_timeout: u32 = "1";
    /// Signals that `mpirun` forwards to the ranks besides the usual ones, or `none` to forward no
    /// signal.
    ess_base_forward_signals | ess_hnp_forward_signals: Option<String> = "";
    /// How daemons are started on other hosts: `ssh` (or `rsh`), or `slurm`. Inside a Slurm
    /// allocation the default is `slurm`.
    plm: Components = "";
    /// The remote shell and its arguments. If several are listed, separated by colons, the first
    /// that is found is used. Unless this is set, the agent of PBS, LSF or Grid Engine is tried
    /// first.
    plm_rsh_agent | plm_ssh_agent | orte_rsh_agent: Option<String> = "ssh : rsh";
    /// More arguments for the remote shell.
    plm_rsh_args | plm_ssh_args: Option<String> = "";
    /// How many hosts `mpirun` logs in to. Each daemon logs in to as many of the rest.
    plm_rsh_num_concurrent | plm_ssh_num_concurrent | routed_radix: u32 = "64";
    /// Whether `mpirun` logs in to every host itself, `plm_rsh_num_concurrent` at a time.
    plm_rsh_no_tree_spawn | plm_ssh_no_tree_spawn: bool = "false";
    /// More arguments for the `srun` that starts the daemons.
    plm_slurm_args: Option<String> = "";
    /// The daemon's command on other hosts, as with `--launch-agent`.
    orte_launch_agent | prte_launch_agent: Option<String> = "orted";
    /// Seconds that a host may take from the start of the login to its daemon's first message.
    orte_startup_timeout | prte_startup_timeout: u32 = "60";
    /// Seconds of silence after which `mpirun` gives up on a host, and a daemon on `mpirun`.
    orte_heartbeat_timeout: u32 = "25";
    /// In a job of more ranks than this, a rank asks `mpirun` for the address of a rank on another
    /// host only when it first needs that address.
    orte_direct_modex_cutoff: u32 = "1024";
    /// Seconds that a recovery waits for a snapshot to be checked, for spare hosts, and for the
    /// ranks to resume.
    errmgr_autor_timeout: u32 = "300";
    /// Whether `mpirun` prints the time of each phase of a recovery.
    errmgr_autor_timing | errmgr_hnp_autor_timing: bool = "false";
    /// Whether `mpirun` ends a job whose ranks are deadlocked. `--no-deadlock-detection` turns it
    /// off.
    errmgr_detect_deadlock: bool = "true";
    /// If above 0, report on standard error how ranks start, join and end.
    plm_base_verbose | odls_base_verbose: u32 = "0";
}
