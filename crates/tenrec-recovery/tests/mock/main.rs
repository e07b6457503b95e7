//! Recovery over a mock device, which can fail and stall where real ones cannot be made to.

mod device;
mod rig;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use rig::{BYTES, LEN, Rig, host, mixed, numbers};
use tenrec_core::prim::Prim;
use tenrec_core::{Buffer, Code, DType, Device, KernelSpec, Recovery, Value};
use tenrec_recovery::Outcome::{Failed, MovedToCpu, Reopened};
use tenrec_recovery::{Budget, Settings};

fn rig() -> Rig {
    Rig::new(Settings::default())
}

fn with_launches(launches: usize) -> Settings {
    Settings { budget: Budget { launches, ..Budget::default() }, ..Settings::default() }
}

/// Random work on a few registers, beside a model of it. `None` is a value with a bad index.
fn random_program(rig: &Rig, dice: &mut fastrand::Rng) {
    let fresh = |seed| (rig.put(&numbers(seed)), Some(numbers(seed)));
    let mut registers = Vec::from_iter((0..6).map(fresh));
    let check = |(buffer, expected): &(Buffer, Option<Vec<i32>>)| {
        let got = rig.get(buffer).map_err(|error| error.code());
        assert_eq!(got, expected.clone().ok_or(Code::InvalidArgument));
    };
    for _ in 0..150 {
        let [(x, xs), (y, ys)] = [(); 2].map(|()| registers[dice.usize(..6)].clone());
        registers[dice.usize(..6)] = match dice.u8(..20) {
            0..3 => fresh(dice.i32(0..100)),
            3 => {
                check(&(x.clone(), xs.clone()));
                (x, xs)
            }
            4 => {
                rig.world.deliver();
                rig.device.flush().unwrap();
                (x, xs)
            }
            5..8 => {
                let [sorted, order] = rig.sort(&x);
                let falling = xs.map(|mut xs| {
                    xs.sort_by(|a, b| b.cmp(a));
                    xs
                });
                (if dice.bool() { sorted } else { rig.gather(&x, &order) }, falling)
            }
            8 if !rig.device.is_on_cpu() => (rig.gather(&x, &rig.put(&[-1; LEN])), None),
            _ => (rig.mix(&x, &y), xs.zip(ys).map(|(xs, ys)| mixed(&xs, &ys))),
        };
    }
    registers.iter().for_each(check);
}

#[test]
fn random_losses_change_no_value_and_leak_nothing() {
    let mut losses = 0;
    for seed in 0..60 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let rig = Rig::new(Settings { retries: 1000, ..with_launches(dice.usize(4..200)) });
        rig.world.is_slow.store(seed % 2 == 0, SeqCst);
        *rig.world.odds.lock().unwrap() = Some((dice.u32(15..80), dice.fork()));
        random_program(&rig, &mut dice);
        rig.wait(rig.device.checkpoint());
        rig.wait(rig.device.recover());
        let reported = rig.outcomes().len();
        assert_eq!(reported, rig.world.losses.load(SeqCst), "seed {seed}");
        assert_eq!((rig.world.buffers.load(SeqCst), rig.device.usage().journal_bytes), (0, 0));
        let world = rig.world.clone();
        drop(rig);
        assert_eq!(Arc::strong_count(&world), 1, "seed {seed}");
        losses += reported;
    }
    assert!(losses > 500, "{losses}");
}

#[test]
fn a_launch_repairs_the_loss_that_it_finds() {
    let rig = rig();
    let (weights, expected) = rig.train(20);
    rig.world.crash();
    let doubled = rig.mix(&weights, &weights);
    assert_eq!(rig.outcomes(), [Reopened]);
    assert_eq!(rig.get(&doubled).unwrap(), mixed(&expected, &expected));
}

#[test]
fn only_what_live_values_need_is_kept_and_replayed() {
    let rig = rig();
    let (weights, expected) = rig.train(3);
    drop(rig.train(50));
    assert_eq!(rig.world.buffers.load(SeqCst), 1);
    rig.world.launches.store(0, SeqCst);
    rig.world.crash();
    assert_eq!(rig.get(&weights).unwrap(), expected);
    assert_eq!(rig.world.launches.load(SeqCst), 3);
}

#[test]
fn work_moves_to_the_cpu_and_returns_to_a_device_that_is_handed_over() {
    let rig = rig();
    let (weights, expected) = rig.train(20);
    rig.world.is_gone.store(true, SeqCst);
    rig.world.crash();
    let (next, expected) = (rig.mix(&weights, &weights), mixed(&expected, &expected));
    let (next, expected) = (rig.mix(&next, &next), mixed(&expected, &expected));
    assert!(rig.device.is_on_cpu() && !rig.device.lose("again"));
    assert_eq!((rig.outcomes(), rig.world.buffers.load(SeqCst)), (vec![MovedToCpu], 0));

    rig.world.is_gone.store(false, SeqCst);
    rig.device.hand_over(rig.world.open().unwrap()).unwrap();
    rig.world.launches.store(0, SeqCst);
    assert_eq!(rig.get(&rig.mix(&next, &next)).unwrap(), mixed(&expected, &expected));
    assert_eq!((rig.device.is_on_cpu(), rig.world.launches.load(SeqCst)), (false, 1));
    assert_eq!(rig.outcomes(), []);
}

#[test]
fn a_device_that_keeps_failing_is_left_after_its_retries() {
    for retries in [0, 3] {
        let rig = Rig::new(Settings { retries, ..Settings::default() });
        let (weights, expected) = rig.train(20);
        *rig.world.odds.lock().unwrap() = Some((1, fastrand::Rng::with_seed(1)));
        assert_eq!(rig.get(&weights).unwrap(), expected);
        assert_eq!(rig.outcomes(), vec![MovedToCpu; retries as usize + 1]);
    }
}

#[test]
fn a_reopened_device_without_room_for_the_replay_is_left() {
    let rig = rig();
    let (weights, expected) = rig.train(5);
    rig.world.is_full.store(true, SeqCst);
    assert_eq!(rig.try_mix(&weights, &weights).err().unwrap().code(), Code::ResourceExhausted);
    assert_eq!(rig.outcomes(), []);
    rig.device.lose("on purpose");
    assert_eq!((rig.get(&weights).unwrap(), rig.outcomes()), (expected, vec![MovedToCpu]));
}

#[test]
fn no_handle_of_a_lost_device_lives_when_it_is_reopened() {
    let rig = Rig::new(Settings { reopens_at_once: true, ..Settings::default() });
    rig.world.has_one_device.store(true, SeqCst);
    let ((first, expected), (second, _)) = (rig.train(3), rig.train(3));
    let Buffer::Device(unread) = &second else { panic!("host memory") };
    let started = unread.memory.download();
    rig.world.crash();
    assert_eq!((rig.get(&first).unwrap(), rig.outcomes()), (expected.clone(), vec![Reopened]));
    assert_eq!(rig.wait(started).unwrap().bytes(), host(&expected).bytes());

    rig.world.crash();
    assert!(rig.device.supports(&KernelSpec::new(&Prim::Copy(Vec::new()), &[], &[])));
    assert_eq!(rig.outcomes(), [Reopened]);
}

#[test]
fn launches_are_journalled_until_a_device_comes_or_the_journal_is_full() {
    let rig = Rig::new(with_launches(50));
    rig.world.is_slow.store(true, SeqCst);
    rig.world.crash();
    let (weights, expected) = rig.train(60);
    assert_eq!((rig.world.launches.load(SeqCst), rig.outcomes()), (0, vec![]));
    assert_eq!(rig.device.inner_buffer(&weights).err().unwrap().code(), Code::Unavailable);
    rig.device.hand_over(rig.world.open().unwrap()).unwrap();
    assert_eq!((rig.get(&weights).unwrap(), rig.outcomes()), (expected, vec![Reopened]));

    rig.world.crash();
    let (weights, expected) = rig.train(120);
    assert_eq!((rig.outcomes(), rig.get(&weights).unwrap()), (vec![MovedToCpu], expected));
}

#[test]
fn failing_fast_keeps_nothing_and_names_the_loss() {
    let rig = Rig::new(Settings { fail_fast: true, name: "GPU:7".into(), ..with_launches(4) });
    let ((weights, _), uploaded) = (rig.train(20), rig.put(&numbers(1)));
    assert_eq!((rig.device.usage().peak_journal_bytes, rig.world.bytes_read.load(SeqCst)), (0, 0));
    rig.world.crash();
    let launch = rig.try_mix(&weights, &weights).err();
    for error in [rig.get(&weights).err(), rig.get(&uploaded).err(), launch].map(Option::unwrap) {
        assert_eq!(error.code(), Code::Unavailable);
        assert_eq!(error.message(), "GPU:7 was lost: the mock crashed");
    }
    assert_eq!((rig.outcomes(), rig.world.buffers.load(SeqCst)), (vec![Failed], 0));
}

#[test]
fn the_applications_memory_is_not_recovered_but_its_saved_results_are() {
    let rig = rig();
    let inner = rig.device.inner_device().upload(&host(&numbers(1))).unwrap();
    let (frame, own) = (rig.device.adopt(inner.clone()).unwrap(), rig.put(&numbers(2)));
    let saved = rig.mix(&frame, &own);
    rig.wait(rig.device.checkpoint());
    let (unsaved, apart) = (rig.mix(&rig.mix(&frame, &own), &own), rig.mix(&own, &own));
    rig.world.crash();
    for error in [rig.get(&unsaved).err(), rig.get(&frame).err(), rig.try_mix(&frame, &own).err()] {
        let error = error.unwrap();
        assert_eq!(error.code(), Code::DataLoss);
        assert!(error.message().contains("the mock crashed"), "{error}");
    }
    assert_eq!(rig.get(&saved).unwrap(), mixed(&numbers(1), &numbers(2)));
    assert_eq!(rig.get(&apart).unwrap(), mixed(&numbers(2), &numbers(2)));
    assert!(rig.device.inner_device().holds(&rig.device.inner_buffer(&apart).unwrap()));
    assert_eq!(rig.device.adopt(inner).err().unwrap().code(), Code::InvalidArgument);
}

#[test]
fn memory_that_a_client_can_write_is_copied() {
    let rig = rig();
    let value = Value::from_buffer(DType::I32, [LEN].into(), Buffer::Host(host(&numbers(1))));
    let value = value.unwrap().exposed().unwrap();
    let bytes = value.buffer().unwrap().on_host().unwrap();
    let first = rig.device.upload(bytes).unwrap();
    // SAFETY: the memory is exposed, and nothing reads it meanwhile.
    unsafe { bytes.as_ptr().write_bytes(0, BYTES) };
    let second = rig.device.upload(bytes).unwrap();
    rig.device.lose("on purpose");
    assert_eq!(rig.get(&rig.mix(&first, &second)).unwrap(), mixed(&numbers(1), &[0; LEN]));
}

#[test]
fn the_journal_keeps_to_its_bytes_and_is_saved_between_steps() {
    let bytes = 200 * BYTES;
    let budget = Budget { bytes, ..Budget::default() };
    let rig = Rig::new(Settings { budget, ..Settings::default() });
    let mut weights = rig.put(&numbers(0));
    for step in 0..400 {
        let mut activations = vec![rig.put(&numbers(step))];
        (0..8).for_each(|layer| activations.push(rig.mix(&activations[layer], &weights)));
        weights = rig.mix(&weights, &activations[8]);
    }
    let usage = rig.device.usage();
    assert!(usage.peak_journal_bytes < bytes && usage.checkpoints > 5, "{usage:?}");
    assert!(usage.bytes_read_back <= usage.checkpoints * 2 * BYTES as u64, "{usage:?}");
}

#[test]
fn a_batch_that_two_devices_share_counts_against_both_budgets() {
    let budget = Budget { bytes: 50 * BYTES, ..Budget::default() };
    let checkpoints = |devices: usize| {
        let rigs = (0..devices).map(|_| Rig::new(Settings { budget, ..Settings::default() }));
        let mut replicas = Vec::from_iter(rigs.map(|rig| (rig.put(&numbers(0)), rig)));
        for step in 0..400 {
            let batch = host(&numbers(step));
            for (weights, rig) in &mut replicas {
                *weights = rig.mix(weights, &rig.device.upload(&batch).unwrap());
            }
        }
        Vec::from_iter(replicas.iter().map(|(_, rig)| rig.device.usage().checkpoints))
    };
    let alone = checkpoints(1)[0];
    assert!(alone >= 8, "{alone}");
    assert_eq!(checkpoints(2), [alone; 2]);
}

#[test]
fn inference_reads_back_nothing_and_is_not_charged_for_the_programs_weights() {
    let budget = Budget { bytes: 20 * BYTES, launches: 64, ..Budget::default() };
    let rig = Rig::new(Settings { budget, ..Settings::default() });
    let layers = Vec::from_iter((0..12).map(|layer| host(&numbers(layer))));
    for _ in 0..50 {
        let layer = |x: Buffer, weights| rig.mix(&x, &rig.device.upload(weights).unwrap());
        rig.get(&layers.iter().fold(rig.put(&numbers(1)), layer)).unwrap();
    }
    assert_eq!(
        (rig.world.bytes_read.load(SeqCst), rig.device.usage().journal_bytes),
        (50 * BYTES, 0)
    );
}

#[test]
fn held_checkpoints_read_nothing_back_and_are_made_up_for() {
    let rig = Rig::new(with_launches(20));
    let held = rig.device.hold_checkpoints();
    let (weights, expected) = rig.train(200);
    assert_eq!(rig.world.bytes_read.load(SeqCst), 0);
    drop(held);
    let doubled = rig.mix(&weights, &weights);
    assert_eq!(rig.device.usage().journal_bytes, 0);
    rig.world.crash();
    assert_eq!(
        rig.get(&rig.mix(&doubled, &weights)).unwrap(),
        mixed(&mixed(&expected, &expected), &expected)
    );
}

#[test]
fn subscribers_hear_of_each_loss_once_between_steps_and_may_use_the_device() {
    let (rig, heard) = (Arc::new(rig()), Arc::new(Mutex::new(Vec::new())));
    let (weights, expected) = rig.train(5);
    let (inside, log, reports) = (Arc::downgrade(&rig), heard.clone(), rig.device.reports());
    let ticket = reports.subscribe(move |loss| {
        let rig = inside.upgrade().unwrap();
        if loss.reason == "first" {
            rig.device.lose("second");
            rig.device.reports().deliver();
        }
        log.lock().unwrap().push((loss.reason.clone(), rig.get(&weights).unwrap()));
    });
    reports.start_step();
    rig.device.lose("first");
    reports.deliver();
    assert!(heard.lock().unwrap().is_empty());
    reports.end_step();
    reports.deliver();
    reports.unsubscribe(ticket);
    rig.device.lose("third");
    reports.deliver();
    assert_eq!(*heard.lock().unwrap(), ["first", "second"].map(|x| (x.into(), expected.clone())));
}

#[test]
fn threads_share_a_device_that_keeps_crashing() {
    let rig = Rig::new(Settings { retries: 1000, ..with_launches(64) });
    *rig.world.odds.lock().unwrap() = Some((100, fastrand::Rng::with_seed(2)));
    std::thread::scope(|threads| {
        for seed in 0..4 {
            let rig = &rig;
            threads.spawn(move || random_program(rig, &mut fastrand::Rng::with_seed(seed)));
        }
    });
    assert!(rig.world.losses.load(SeqCst) > 5);
}

#[test]
fn a_backup_recovers_the_applications_memory() {
    let rig = rig();
    let inner = rig.device.inner_device().upload(&host(&numbers(1))).unwrap();
    let backup = Arc::new(|| Some(host(&numbers(1))));
    let frame = rig.device.adopt_with_backup(inner, Some(backup)).unwrap();
    let result = rig.mix(&frame, &frame);
    drop(frame);
    assert!(rig.device.usage().journal_bytes >= BYTES);
    rig.world.crash();
    assert_eq!(rig.get(&result).unwrap(), mixed(&numbers(1), &numbers(1)));
}

#[test]
fn a_read_in_a_hurry_is_computed_from_the_journal() {
    let rig = rig();
    let read_now = |buffer: &Buffer| {
        let Buffer::Device(buffer) = buffer else { panic!("host memory") };
        let cx = &mut std::task::Context::from_waker(std::task::Waker::noop());
        let read = rig.device.hurry(|| buffer.memory.download().as_mut().poll(cx));
        read.map(|bytes| bytes.unwrap().bytes().to_vec())
    };
    rig.world.is_slow.store(true, SeqCst);
    let (trained, expected) = rig.train(5);
    assert_eq!(read_now(&trained), host(&expected).bytes().to_vec().into());

    let inner = rig.device.inner_device().upload(&host(&numbers(1))).unwrap();
    let borrowed = rig.mix(&trained, &rig.device.adopt(inner).unwrap());
    assert!(read_now(&borrowed).is_pending());
    assert_eq!(rig.get(&borrowed).unwrap(), mixed(&expected, &numbers(1)));

    let later = rig.mix(&trained, &trained);
    rig.world.crash();
    assert_eq!(read_now(&later), host(&mixed(&expected, &expected)).bytes().to_vec().into());
}
