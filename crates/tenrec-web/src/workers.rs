//! What the workers of `web/src/threads.ts` call. They run only the pool's tasks, and need no bindings.

#[unsafe(no_mangle)]
extern "C" fn serve(slot: usize) {
    tenrec_cpu::serve(slot);
}

#[unsafe(no_mangle)]
extern "C" fn lose_worker() {
    tenrec_cpu::lose_worker();
}
