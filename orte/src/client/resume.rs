//! How a saved process becomes a rank of a new launch. The restorer joins the job, and passes its
//! connection and the job's description to the client inside the image.

use std::convert::Infallible;
use std::env;
use std::ffi::{CString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicPtr, Ordering};

use opal::help::Result;
use opal::mca::Settings;
use serde::{Deserialize, Serialize};

use super::native::Link;
use super::snapc::{self, Orders};
use super::store::Store;
use super::{Client, Launcher, join, pmi};
use crate::crs::NewJob;
use crate::crs::environment;
use crate::crs::whole::restore;
use crate::error;
use crate::proto;
use crate::proto::Key;
use crate::proto::rank::{self, Welcome};
use crate::proto::snapc::{ATTEMPT_VARIABLE, Order, Report};
use crate::sstore::Saved;
use crate::sys::ancestry;
use crate::sys::host_variables::Variables;
use crate::util::lock;

/// What the restorer passes to the restored client. Its format has the launch protocol's version.
#[derive(Serialize, Deserialize)]
struct RejoinInfo {
    server: String,
    attempt: u32,
    key: Key,
    welcome: Welcome,
    parameters: Vec<(String, String)>,
    /// What the new launch says of the host and of the scheduler's job.
    variables: Variables,
}

/// Turns this process, which `mpirun` has started, into the saved process. A refusal ends the job.
pub fn resume(saved: &Saved) -> Result<Infallible> {
    let attempt = env::var(ATTEMPT_VARIABLE).ok().and_then(|text| text.parse().ok());
    let (server, attempt) = env::var(rank::SERVER_VARIABLE)
        .ok()
        .zip(attempt)
        .ok_or_else(|| error!("mpirun has no checkpoint directory; run ompi-restart"))?;
    let settings = Settings::load()?;
    let link = Link::connect(&server)?;
    pmi::decline_offer_of(ancestry::peer(&link));
    let job = join::join(&link)?
        .ok_or_else(|| error!("a rank has started this process; run ompi-restart"))?;
    let client = Client::of(job, Launcher::Mpirun(link), None);
    let job = client.job();
    let parameters = settings.for_other_hosts(&[]);
    let variables = environment::for_whole_process(env::vars_os().collect());
    let (key, welcome) = (*job.key(), job.welcome().clone());
    let rejoin_info = RejoinInfo { server, attempt, key, welcome, parameters, variables };
    let rejoin_info = proto::to_bytes(&rejoin_info);
    let new_job = NewJob {
        rank: job.name().rank,
        key,
        nodes: &job.welcome().nodes,
        launcher: client.launcher().expect("mpirun has started this process"),
        put: &|key, value| client.put(key, value),
        fence: &|| client.fence(),
        get: &|rank, key| client.get(rank, key),
    };
    let Err(why) = match saved.size() {
        size if size != job.size() => {
            Err(error!("it is one of {} ranks, and the snapshot is of {size}", job.size()))
        }
        _ => restore::become_saved(saved, &new_job, settings.btl.allows("sm"), rejoin_info),
    };
    client.abort(1, &format!("rank {} cannot be restored: {why}", job.name().rank))
}

impl Client {
    /// Joins a restored process, whose link already leads to the new launcher, to the new job.
    /// Returns the new launch's parameters.
    pub(super) fn rejoin(&self, rejoin_info: &[u8], orders: &mut Orders) -> Result<Settings> {
        let RejoinInfo { server, attempt, key, welcome, parameters, variables } =
            postcard::from_bytes(rejoin_info)
                .map_err(|_| error!("its restorer is of another release"))?;
        let own = env::vars_os().collect();
        let updated = environment::update(&own, &variables);
        if updated != own {
            replace_environment(updated);
        }
        let job = Box::leak(Box::new(self.job.moved(key, welcome)?));
        self.moved.store(job, Ordering::Release);
        super::writes::attach();
        *lock(&self.store) = Store::default();
        let replaced = orders.replace(&snapc::attach(&server, self.job())?, attempt);
        replaced.map_err(|error| error!("cannot prepare for snapshots: {error}"))?;
        orders.connection.report(Report::Hello);
        if orders.next() != Some(Order::Proceed) {
            return Err(error!("mpirun does not answer"));
        }
        Settings::load_with(&parameters)
    }
}

/// Installs a new environment and leaves the old one intact, since the program's threads may be
/// reading it. `setenv` could free it.
fn replace_environment(variables: Variables) {
    unsafe extern "C" {
        static environ: AtomicPtr<*mut c_char>;
    }
    let entries = variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref()));
    let entries = entries.filter_map(|entry| CString::new(entry.into_vec()).ok());
    let list = Vec::from_iter(entries.map(CString::into_raw).chain([std::ptr::null_mut()]));
    // SAFETY: the C library lets a program assign such a list, which is never freed.
    unsafe { environ.store(list.leak().as_mut_ptr(), Ordering::Release) };
}
