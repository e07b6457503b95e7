//! `--model_config_file`, which can also arrive over gRPC.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use prost::Message;
use tenrec_core::{Bytes, Result, bail, ensure, err};
use tenrec_proto::decode;

use super::{binary, schema};

#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub path: PathBuf,
    pub policy: Policy,
    pub labels: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Policy {
    /// The newest versions that load.
    Latest(usize),
    Specific(BTreeSet<i64>),
    /// The path is the model itself.
    Unversioned,
}

#[derive(Message)]
struct ModelServerConfig {
    #[prost(message, optional, tag = "1")]
    list: Option<ModelConfigList>,
}

#[derive(Message)]
struct ModelConfigList {
    #[prost(message, repeated, tag = "1")]
    config: Vec<ModelConfigProto>,
}

#[derive(Message)]
struct ModelConfigProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    base_path: String,
    #[prost(string, tag = "4")]
    platform: String,
    #[prost(message, optional, tag = "7")]
    policy: Option<PolicyProto>,
    #[prost(btree_map = "string, int64", tag = "8")]
    labels: BTreeMap<String, i64>,
}

#[derive(Message)]
struct PolicyProto {
    #[prost(message, optional, tag = "100")]
    latest: Option<u32>,
    #[prost(message, optional, tag = "101")]
    all: Option<()>,
    #[prost(message, optional, tag = "102")]
    specific: Option<Specific>,
}

#[derive(Message)]
struct Specific {
    #[prost(int64, repeated, tag = "1")]
    versions: Vec<i64>,
}

pub fn parse_models(file: &[u8]) -> Result<BTreeMap<String, ModelConfig>> {
    decode_models(binary(&schema::SERVER, file)?)
}

pub fn decode_models(encoded: Bytes) -> Result<BTreeMap<String, ModelConfig>> {
    // A file that is being rewritten is empty for a moment, which must not unload everything.
    let list = decode::<ModelServerConfig>(encoded)?.list;
    let mut models = BTreeMap::new();
    for mut proto in list.ok_or_else(|| err!("there is no model_config_list"))?.config {
        let name = std::mem::take(&mut proto.name);
        ensure!(
            !name.is_empty() && !proto.base_path.is_empty(),
            "a model needs a name and a base_path"
        );
        ensure!(!models.contains_key(&name), "model '{name}' is listed twice");
        let config = checked(proto).map_err(|error| error.within(format!("model '{name}'")))?;
        models.insert(name, config);
    }
    Ok(models)
}

fn checked(proto: ModelConfigProto) -> Result<ModelConfig> {
    let ModelConfigProto { base_path, platform, policy, labels, .. } = proto;
    ensure!(matches!(&*platform, "" | "tensorflow"), "the platform '{platform}' is not supported");
    let PolicyProto { latest, all, specific } = policy.unwrap_or_default();
    let policy = match (latest, all, specific) {
        (count, None, None) => Policy::Latest(count.unwrap_or(1).max(1) as usize),
        (None, Some(()), None) => Policy::Latest(usize::MAX),
        (None, None, Some(specific)) => Policy::Specific(specific.versions.into_iter().collect()),
        _ => bail!("give only one of latest, all and specific"),
    };
    Ok(ModelConfig { path: base_path.into(), policy, labels })
}
