use tenrec_core::prim::Distribution::{self, *};

use super::*;

fn draw(distribution: Distribution, state: [u32; 6], dtype: DType, count: usize) -> Value {
    let state = [Value::vector(&state).unwrap()];
    let all = run_all(&Prim::Random(distribution), &state, &[(dtype, count)]).unwrap();
    // Only the vector functions round differently on each instruction set.
    let is_near = |other: &Value| {
        numbers(other).iter().zip(numbers(&all[0][0])).all(|(a, b)| (a - b).abs() < 3e-6)
    };
    let may_differ = (distribution, dtype) == (Normal, F32);
    assert!(all.iter().all(|outputs| *outputs == all[0] || may_differ && is_near(&outputs[0])));
    all[0][0].clone()
}

#[test]
fn the_counter_carries_through_all_of_its_words() {
    let words = draw(Bits, [u32::MAX, u32::MAX, u32::MAX, u32::MAX, 0, 0], U32, 8);
    // The published result for a counter and key of zero.
    assert_eq!(
        words.as_slice::<u32>().unwrap()[4..],
        [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]
    );
}

/// The last three of 9,999 samples that TensorFlow 2.22 draws from this state.
#[test]
fn samples_are_those_of_tensorflow() {
    let known: &[(Distribution, DType, [f64; 3])] = &[
        (Uniform, F32, [0.7494388818740845, 0.766425371170044, 0.13744115829467773]),
        (Uniform, F64, [0.8933866451897725, 0.5928073956495887, 0.839233169387813]),
        (Uniform, F16, [0.4033203125, 0.556640625, 0.91796875]),
        (Uniform, BF16, [0.2265625, 0.453125, 0.34375]),
        (Normal, F32, [-0.7554724812507629, 0.078245609998703, -1.6752698421478271]),
        (Normal, F64, [-0.26146323639336494, -0.39636928862384996, -0.22024931201978443]),
        (Normal, F16, [-0.75537109375, 0.0782470703125, -1.6748046875]),
        (Normal, BF16, [-0.75390625, 0.078125, -1.671875]),
        (TruncatedNormal, F32, [-0.3790838122367859, 0.5175049901008606, 0.9113802909851074]),
        (TruncatedNormal, F64, [1.150338170700936, -0.12101106337265426, -0.017188525730126834]),
        (TruncatedNormal, F16, [-0.379150390625, 0.517578125, 0.91162109375]),
        (TruncatedNormal, BF16, [-0.37890625, 0.515625, 0.91015625]),
    ];
    for &(distribution, dtype, want) in known {
        let got = numbers(&draw(distribution, [1, 0, 2, 0, 3, 0], dtype, 9999));
        let allowed = if distribution == Uniform { 0.0 } else { tolerance(dtype) };
        let close = got[9996..].iter().zip(want).all(|(got, want)| (got - want).abs() <= allowed);
        assert!(close, "{distribution:?} {dtype} ends in {:?}", &got[9996..]);
    }
}
