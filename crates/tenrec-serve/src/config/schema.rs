//! The field names of the configuration files. They are closed, so that a misspelt one is an error.

use tenrec_proto::schema::Kind::{Bool, Message, Text};
use tenrec_proto::schema::{INT64, Schema, UINT32, closed, ignored, many, one};

pub static SERVER: Schema =
    closed("ModelServerConfig", &[one("model_config_list", 1, Message(&MODELS))]);
static MODELS: Schema = closed("ModelConfigList", &[many("config", 1, Message(&MODEL))]);
static MODEL: Schema = closed(
    "ModelConfig",
    &[
        one("name", 1, Text),
        one("base_path", 2, Text),
        one("model_platform", 4, Text),
        one("model_version_policy", 7, Message(&POLICY)),
        many("version_labels", 8, Message(&LABEL)),
        ignored("model_type"),
        ignored("logging_config"),
    ],
);
static LABEL: Schema = closed("a label", &[one("key", 1, Text), one("value", 2, INT64)]);
static POLICY: Schema = closed(
    "ServableVersionPolicy",
    &[
        one("latest", 100, Message(&closed("Latest", &[one("num_versions", 1, UINT32)]))),
        one("all", 101, Message(&closed("All", &[]))),
        one("specific", 102, Message(&closed("Specific", &[many("versions", 1, INT64)]))),
    ],
);

pub static BATCHING: Schema = closed(
    "BatchingParameters",
    &[
        one("max_batch_size", 1, Message(&NUMBER)),
        one("batch_timeout_micros", 2, Message(&NUMBER)),
        one("max_enqueued_batches", 3, Message(&NUMBER)),
        one("num_batch_threads", 4, Message(&NUMBER)),
        many("allowed_batch_sizes", 6, INT64),
        one("max_execution_batch_size", 9, Message(&NUMBER)),
        ignored("thread_pool_name"),
        ignored("pad_variable_length_inputs"),
        ignored("enable_large_batch_splitting"),
    ],
);
static NUMBER: Schema = closed("Int64Value", &[one("value", 1, INT64)]);

pub static MONITORING: Schema =
    closed("MonitoringConfig", &[one("prometheus_config", 1, Message(&PROMETHEUS))]);
static PROMETHEUS: Schema =
    closed("PrometheusConfig", &[one("enable", 1, Bool), one("path", 2, Text)]);

pub static SSL: Schema = closed(
    "SSLConfig",
    &[
        one("server_key", 1, Text),
        one("server_cert", 2, Text),
        one("custom_ca", 3, Text),
        one("client_verify", 4, Bool),
    ],
);
