//! A worker without a network, for fuzzing.

use std::sync::Arc;
use std::time::Duration;

use tenrec_core::{Bytes, Result, check_cancellation};
use tenrec_runtime::Options;

use super::{Limits, Shared};
use crate::net::{self, AbortOnDrop, Call, Route, Service};
use crate::topology::task_name;

const CANCELLATION_PERIOD: Duration = Duration::from_millis(5);

/// Task 0 of the job `worker`. It listens nowhere, and connects to none of the addresses that
/// requests name. Dropping it stops what still runs.
pub struct IsolatedWorker(Arc<Shared>);

impl IsolatedWorker {
    pub const METHODS: [&str; 12] = [
        net::ENQUEUE,
        net::STREAMING_ENQUEUE,
        net::RUN_COMPONENT,
        net::RECV_TENSOR,
        net::CREATE_CONTEXT,
        net::UPDATE_CONTEXT,
        net::CLOSE_CONTEXT,
        net::KEEP_ALIVE,
        net::WAIT_QUEUE_DONE,
        net::GET_STATUS,
        net::HEALTH_CHECK,
        net::HEALTH_WATCH,
    ];

    /// Its devices have incarnation 0, so that a request means the same in every process.
    pub fn new(engine: Options) -> Result<IsolatedWorker> {
        let route = Route { time_limit: Duration::from_secs(30), tls: None, may_connect: false };
        let mut shared = Shared::new(task_name("worker", 0)?, engine, route, Limits::default());
        shared.devices.iter_mut().for_each(|device| device.incarnation = 0);
        Ok(IsolatedWorker(Arc::new(shared)))
    }

    /// Has an encoded request answered on the network thread, as any is, and gives the call's
    /// status. A call that waits is dropped when this thread's work is cancelled.
    pub fn call(&self, method: &str, request: Bytes) -> Result<()> {
        let (call, _replies) = Call::direct(method, request);
        let cancelled = async {
            loop {
                tokio::time::sleep(CANCELLATION_PERIOD).await;
                if let Err(error) = check_cancellation() {
                    return error;
                }
            }
        };
        net::block_on(async {
            let answer = AbortOnDrop(tokio::spawn(self.0.clone().answer(call)));
            tokio::select! {
                biased;
                status = answer.result() => status,
                error = cancelled => Err(error),
            }
        })
    }
}

impl Drop for IsolatedWorker {
    fn drop(&mut self) {
        self.0.evict(|_| true, "the worker is stopping");
    }
}
