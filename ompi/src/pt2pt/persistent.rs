//! The start of a persistent request.

use super::{buffered, send};
use crate::core::CoreGuard;
use crate::mtl::Mtl;
use crate::request::{Action, Request, RequestId, RequestState, Status};
use crate::{Error, ErrorClass, Result};

/// Starts a persistent request.
pub fn start(core: &mut CoreGuard, id: RequestId) -> Result<()> {
    let request = core.request(id)?;
    if !request.persistent || request.state() != RequestState::Inactive {
        let text = "the request is not persistent, or is active; complete it before a new start";
        return Err(Error::new(ErrorClass::Request, text));
    }
    match request.action {
        Action::Send => {
            let (link, len, core) = (request.link, request.buffer.len(), &mut **core);
            send::poll_if_due(core, link, len);
            core.mtl.restart_send(&mut core.transports, id);
        }
        Action::Receive => {
            let core = &mut **core;
            core.mtl.start_receive(id);
            core.mtl.flush(&mut core.transports);
        }
        Action::SendCopy => {
            let Request { comm, link, envelope, .. } = *request;
            let buffer = request.buffer.clone();
            buffered::send_buffered(core, comm, link, envelope, &buffer)?;
            core.mtl.requests_mut().complete_at_once(id, Status::EMPTY);
        }
        Action::SendToNull => core.mtl.requests_mut().complete_at_once(id, Status::EMPTY),
        Action::ReceiveFromNull => core.mtl.requests_mut().complete_at_once(id, Status::NULL),
        Action::Task => core.restart_task(id)?,
    }
    Ok(())
}
