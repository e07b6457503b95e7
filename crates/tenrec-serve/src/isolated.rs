//! A server without a network or threads, for fuzzing and tests.

use std::path::Path;
use std::sync::Arc;

use prost::Message;
use tenrec::Context;
use tenrec_core::{Bytes, Result, bail};

use crate::api::Scope;
use crate::budget::Budget;
use crate::config::{self, Batching, SslConfig};
use crate::metrics::Metrics;
use crate::models::{Manager, Models};
use crate::{Loading, Source, grpc, rest};

const MAX_REQUEST: usize = 1 << 20;

pub struct IsolatedServer(Arc<Models>);

impl IsolatedServer {
    pub fn new(context: Context, name: &str, model: &Path) -> Result<IsolatedServer> {
        let (source, models) =
            (Source::Model { name: name.into(), path: model.into() }, Arc::<Models>::default());
        Manager::start(
            &source,
            Loading::new(context),
            models.clone(),
            Arc::new(Metrics::new(false)),
        )?;
        Ok(IsolatedServer(models))
    }

    /// `route` is a gRPC method's name, `GET` or `POST` and a path below `/v1/models/`, or the kind
    /// of configuration file that `body` is.
    pub fn answer(&self, route: &str, body: Bytes) -> Result<Vec<u8>> {
        let lease = &Budget::new(MAX_REQUEST).lease();
        let scope = Scope { find: &|spec| self.0.find(spec), lease, replies_as_content: false };
        if let Some((_, prepare)) = grpc::METHODS.iter().find(|(name, _)| *name == route) {
            return prepare(&scope, body)?.run();
        }
        match route.split_once(' ').unwrap_or((route, "")) {
            ("GET", path) => rest::description(&self.0, path),
            ("POST", path) => rest::inference(path)?.1(&scope, body)?.run(),
            ("GetModelMetadata", _) => Ok(grpc::metadata(&self.0, body)?.encode_to_vec()),
            ("GetModelStatus", _) => Ok(grpc::model_status(&self.0, body)?.encode_to_vec()),
            ("models", _) => config::parse_models(&body).map(|_| Vec::new()),
            ("batching", _) => Batching::parse(&body).map(|_| Vec::new()),
            ("monitoring", _) => config::metrics_path(&body).map(|_| Vec::new()),
            ("ssl", _) => SslConfig::parse(&body).map(|_| Vec::new()),
            _ => bail!("there is no route '{route}'"),
        }
    }
}
