use super::*;

const EDGES: [f32; 12] =
    [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.75, 8388607.5, 3e9, -1e-40, f32::INFINITY, f32::NAN];

fn same(got: f32, wanted: f32) -> bool {
    got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan()
}

fn check_lanewise<V: Simd>(a: f32, b: f32) {
    let (x, y, one) = (V::splat(a), V::splat(b), V::splat(1.0));
    let truth = |mask| V::select(mask, one, V::zero());
    let (bits_a, bits_b) = (a.to_bits(), b.to_bits());
    let mut cases = vec![
        (x + y, a + b),
        (x - y, a - b),
        (x * y, a * b),
        (x / y, a / b),
        (-x, -a),
        (x.abs(), a.abs()),
        (x.sqrt(), a.sqrt()),
        (x.round(), a.round_ties_even()),
        (x.floor(), a.floor()),
        (x.mul_add(y, one), if V::FUSED { a.mul_add(b, 1.0) } else { a * b + 1.0 }),
        (x.at_least(one), if a < 1.0 { 1.0 } else { a }),
        (x.at_most(one), if a > 1.0 { 1.0 } else { a }),
        (truth(x.lt(y)), f32::from(a < b)),
        (truth(x.eq(y)), f32::from(a == b)),
        (truth(x.ne(y)), f32::from(a != b)),
        (truth(V::either(x.is_nan(), y.is_nan())), f32::from(a.is_nan() || b.is_nan())),
        (x | y, f32::from_bits(bits_a | bits_b)),
        (x.int_sub(y), f32::from_bits(bits_a.wrapping_sub(bits_b))),
        (x.int_shift_left(3), f32::from_bits(bits_a << 3)),
        (x.int_shift_right(23).int_to_float(), (bits_a as i32 >> 23) as f32),
    ];
    if a.abs() < 1e9 {
        cases.push((x.int_to_float(), bits_a as i32 as f32));
    }
    for (case, (got, wanted)) in cases.into_iter().enumerate() {
        let got = got.to_array();
        assert!(got[..V::LANES].iter().all(|&x| same(x, wanted)), "{case} of {a}, {b}: {got:?}");
    }
}

fn check_across_lanes<V: Simd>() {
    let numbers: Vec<f32> = (1..=17 * 16).map(|x| x as f32).collect();
    for count in 0..=V::LANES {
        let first = V::load_partial(&numbers[..count]);
        assert_eq!(
            (first.sum(), first.largest()),
            ((count * (count + 1) / 2) as f32, count as f32)
        );
        assert_eq!(V::any(V::zero().lt(first)), count > 0);
        let mut stored = [-1.0; MAX_LANES + 1];
        // SAFETY: `stored` has at least `count` floats.
        unsafe { V::load(&numbers).write_first(stored[..count].as_mut_ptr(), count) };
        assert!(stored[..count] == numbers[..count] && stored[count..].iter().all(|&x| x == -1.0));
    }
    let vectors = [0, 20, 50, 90].map(|at| V::load(&numbers[at..]));
    assert_eq!(V::sums(vectors), vectors.map(V::sum));
    let mut turned = [0.0; 18 * 16];
    // SAFETY: both arrays hold 16 rows.
    unsafe { V::transpose(numbers.as_ptr(), 17, turned.as_mut_ptr(), 18) };
    for (row, column) in (0..V::LANES * V::LANES).map(|at| (at / V::LANES, at % V::LANES)) {
        assert_eq!(turned[row * 18 + column], numbers[column * 17 + row]);
    }
}

fn check_tables<V: Simd>() {
    for len in (0..12).map(|bits| 1 << bits) {
        let table = Vec::from_iter((0..len).map(|at| 0.5 - at as f32));
        let indices = Vec::from_iter((0..len + MAX_LANES as u32).map(|at| at * 37 % len));
        for indices in indices.chunks_exact(V::LANES) {
            let lanes = Vec::from_iter(indices.iter().map(|&at| f32::from_bits(at)));
            let [found] = V::look_up(&table, [V::load(&lanes)]);
            let wanted = Vec::from_iter(indices.iter().map(|&at| table[at as usize]));
            assert_eq!(found.to_array()[..V::LANES], wanted, "among {len}");
        }
    }
}

#[test]
fn every_instruction_set_agrees_with_scalar_arithmetic() {
    for isa in Isa::available() {
        for (a, b) in EDGES.into_iter().flat_map(|a| EDGES.map(|b| (a, b))) {
            with_simd!(isa, V => check_lanewise::<V>(a, b));
        }
        with_simd!(isa, V => check_across_lanes::<V>());
        with_simd!(isa, V => check_tables::<V>());
    }
}
