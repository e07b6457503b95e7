//! Every sample has a recipe in every dialect, and its WGSL is valid.

use std::collections::HashSet;

use naga::valid::{Capabilities, ValidationFlags, Validator};
use tenrec_core::prim::{Prim, ReduceOp, View};
use tenrec_core::{DType, KernelSpec, Value};
use tenrec_kernels::{
    Features, Limits, Matrices, Pass, Sample, Tile, recipe, recipe_with_tile, samples,
};
use tenrec_shader::Dialect;

fn limits(dialect: Dialect) -> Limits {
    Limits {
        dialect,
        is_processor: false,
        buffer_bytes: 1 << 28,
        window_bytes: 1 << 27,
        inputs: 7,
        outputs: if dialect == Dialect::Glsl { 4 } else { 1 },
        workgroup_invocations: 256,
        workgroup_bytes: 16384,
        workgroups: 65535,
        loop_iterations: 60_000,
        features: Default::default(),
    }
}

#[test]
fn every_sample_has_a_name_of_its_own_and_a_recipe_in_every_dialect() {
    let mut names = HashSet::new();
    for sample in samples() {
        assert!(names.insert(sample.name.clone()), "two samples are {}", sample.name);
        for dialect in [Dialect::Wgsl, Dialect::OpenCl, Dialect::Glsl] {
            let found = sample.with_spec(|spec| recipe(spec, &limits(dialect)));
            let needs_workgroups = matches!(sample.prim, Prim::Attention(_));
            let is_possible = dialect != Dialect::Glsl || !needs_workgroups;
            assert_eq!(found.is_some(), is_possible, "{} in {dialect:?}", sample.name);
        }
    }
}

#[test]
fn large_products_have_several_outputs_only_where_the_device_does() {
    let most_outputs = |name: &str, outputs| {
        let sample = samples().into_iter().find(|sample| sample.name == name).expect(name);
        let limits = Limits { outputs, ..limits(Dialect::Glsl) };
        let passes = sample.with_spec(|spec| recipe(spec, &limits)).unwrap().passes;
        passes.iter().map(|pass| 1 + pass.more_outputs.len()).max().unwrap()
    };
    for name in ["matmul-bands", "matmul-bands-sliced"] {
        assert_eq!([most_outputs(name, 4), most_outputs(name, 1)], [4, 1], "{name}");
    }
    assert_eq!(most_outputs("matmul-odd", 4), 1);
}

#[test]
fn the_wgsl_is_valid() {
    let usual = limits(Dialect::Wgsl);
    let variants = [
        Limits { is_processor: true, ..usual.clone() },
        Limits { window_bytes: 2048, ..usual.clone() },
        usual,
    ];
    let mut seen = HashSet::new();
    for sample in samples() {
        let recipes =
            variants.iter().filter_map(|limits| sample.with_spec(|spec| recipe(spec, limits)));
        for pass in
            recipes.flat_map(|recipe| recipe.passes).filter(|pass| seen.insert(pass.source.clone()))
        {
            validate(&sample.name, &pass.source.text, Capabilities::empty());
        }
    }
}

#[test]
fn every_tile_and_size_of_matrix_is_valid_and_needs_no_clamps() {
    let mut names = HashSet::new();
    for (side, lanes) in [(8, 8), (8, 64), (16, 32), (16, 64)] {
        let matrices = Some(Matrices { side, lanes });
        let features = Features { has_many_registers: true, has_subgroups: true, matrices };
        let limits =
            Limits { features, inputs: 15, workgroup_bytes: 32 << 10, ..limits(Dialect::Wgsl) };
        let is_tiled = |it: &Sample| {
            ["-rounded", "conv-same", "attention-"].iter().any(|word| it.name.contains(word))
        };
        let mut seen = HashSet::new();
        for sample in samples().into_iter().filter(is_tiled) {
            let recipes = Tile::all(&limits)
                .map(|tile| sample.with_spec(|spec| recipe_with_tile(spec, &limits, Some(tile))));
            for Pass { source, .. } in recipes.flat_map(|recipe| recipe.unwrap().passes) {
                if !source.name.starts_with("reduce") && seen.insert(source.clone()) {
                    validate(&sample.name, &source.text, Capabilities::all());
                    assert!(source.is_in_range, "{}", source.name);
                    names.insert(source.name.clone());
                }
            }
        }
    }
    for name in ["product-matrices", "product-subgroup-8x256-8x4", "product-workgroup-128x128-8x8"]
    {
        assert!(names.contains(name), "{name}");
    }
}

fn validate(name: &str, text: &str, capabilities: Capabilities) {
    let module = naga::front::wgsl::parse_str(text)
        .unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(text)));
    let valid = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    valid.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(text)));
}

/// The sample with another dtype in place of that of its data. Only its spec is of any use.
fn retyped(sample: &Sample, to: DType) -> Option<Sample> {
    let mut sample = sample.clone();
    let data: &[usize] = match &sample.prim {
        Prim::Map(map) if map.expr.terms.len() < 4 => &[0, 1],
        Prim::Reduce(..) | Prim::Scan(_) | Prim::TopK { .. } | Prim::Gather(_) => &[0],
        Prim::Pool(..) | Prim::PoolArgMax(_) | Prim::PoolGrad(..) => &[0, 1],
        Prim::Scatter(_) => &[0, 2],
        _ => return None,
    };
    for (_, x) in sample.inputs.iter_mut().enumerate().filter(|(at, _)| data.contains(at)) {
        *x = Value::zeros(to, [x.count()]).unwrap();
    }
    match &mut sample.prim {
        Prim::Map(map) => {
            // A scalar meets a vector.
            map.views[0] = View::broadcast(&[], 1);
            sample.outputs[0].0 = map.expr.dtypes(|_| to).pop()?;
        }
        Prim::Reduce(ReduceOp::ArgMax | ReduceOp::ArgMin, _) | Prim::PoolArgMax(_) => {}
        _ => sample.outputs[0].0 = to,
    }
    Some(sample)
}

/// Recording checks types, and would panic in a user's program.
#[test]
fn every_dtype_is_declined_or_gives_valid_wgsl() {
    let (limits, mut seen) = (limits(Dialect::Wgsl), HashSet::new());
    for sample in samples() {
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype == dtype.in_kernels()) {
            let found =
                retyped(&sample, dtype).and_then(|it| it.with_spec(|spec| recipe(spec, &limits)));
            for pass in found.into_iter().flat_map(|recipe| recipe.passes) {
                if seen.insert(pass.source.clone()) {
                    validate(
                        &format!("{} as {dtype}", sample.name),
                        &pass.source.text,
                        Capabilities::empty(),
                    );
                }
            }
        }
    }
    assert!(seen.len() > 500, "only {} shaders", seen.len());
}

#[test]
fn every_sample_is_valid_until_it_loses_an_operand_or_its_elements() {
    for sample in samples() {
        sample.with_spec(|spec| {
            spec.validate().expect(&sample.name);
            for at in (0..spec.inputs.len()).filter(|&at| spec.inputs[at].count > 0) {
                let mut inputs = spec.inputs.to_vec();
                (inputs[at].count, inputs[at].constant) = (0, None);
                let is_refused = |inputs| KernelSpec { inputs, ..*spec }.validate().is_err();
                assert!(is_refused(&inputs) && is_refused(&inputs[..at]), "{} {at}", sample.name);
            }
        });
    }
}
