//! The flags of `tensorflow_model_server` that mean nothing here.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

/// They take a value.
const SETTINGS: [&str; 13] = [
    "grpc_channel_arguments",
    "grpc_max_threads",
    "mixed_precision",
    "num_load_threads",
    "num_tflite_interpreters_per_pool",
    "num_tflite_pools",
    "num_unload_threads",
    "per_process_gpu_memory_fraction",
    "platform_config_file",
    "rest_api_num_threads",
    "tensorflow_session_config_file",
    "tensorflow_session_parallelism",
    "thread_pool_factory_config_file",
];
const SWITCHES: [&str; 11] = [
    "allow_version_labels_for_unavailable_models",
    "enable_grpc_healthcheck_service",
    "enable_profiler",
    "enable_signature_method_name_check",
    "flush_filesystem_caches",
    "prefer_tflite_model",
    "remove_unused_fields_from_bundle_metagraph",
    "skip_initialize_tpu",
    "use_tflite_model",
    "xla_cpu_compilation_enabled",
    "xla_gpu_compilation_enabled",
];

/// Those that were given.
pub struct UnusedFlags(pub Vec<&'static str>);

/// `--flag`, or `--flag=false`.
pub fn switch(flag: Arg) -> Arg {
    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
}

impl Args for UnusedFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).hide(true);
        command.args(SETTINGS.map(flag)).args(SWITCHES.map(flag).map(switch))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for UnusedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let names = SETTINGS.into_iter().chain(SWITCHES);
        Ok(UnusedFlags(names.filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
