//! `tenrec serve`, as real processes on loopback.

#![cfg(all(unix, feature = "serve"))]

#[path = "../../../tenrec-serve/benches/serving/client.rs"]
mod client;
mod faults;
mod grpc;
#[cfg(feature = "gpu")]
mod loss;
mod rest;
mod rig;
mod run;
mod starting;
mod versions;
