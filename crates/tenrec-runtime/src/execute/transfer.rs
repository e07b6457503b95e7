//! The `_Send` and `_Recv` nodes of a graph.

use smallvec::smallvec;
use tenrec_core::{Result, Value, ensure, err};

use super::block::Flowing;
use super::{Rendezvous, Scope, Site};
use crate::device::on_host;

fn rendezvous<'a>(site: &Site, scope: Scope<'a>) -> Result<&'a dyn Rendezvous> {
    let label = &site.label;
    let alone = || err!(FailedPrecondition, "{label}: only a worker's functions can use this op");
    scope.space.rendezvous.as_deref().ok_or_else(alone)
}

pub(super) async fn send(
    site: &Site,
    scope: Scope<'_>,
    mut value: Option<Value>,
) -> Result<Flowing> {
    if let Some(alive) = value {
        value = Some(on_host(alive).await?);
    }
    rendezvous(site, scope)?.send(&site.call.attrs, value).map(|()| Flowing::new())
}

pub(super) async fn receive(site: &Site, scope: Scope<'_>) -> Result<Flowing> {
    let value = rendezvous(site, scope)?.receive(&site.call.attrs).await?;
    if let Some(value) = &value {
        let (label, wanted) = (&site.label, site.call.outputs[0].dtype);
        ensure!(value.dtype() == wanted, "{label}: expected {wanted}, but received {value}");
    }
    Ok(smallvec![value])
}
