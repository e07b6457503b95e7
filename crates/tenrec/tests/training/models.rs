//! Differentiating and fine-tuning SavedModels.

use std::sync::Arc;

use tenrec_graph::edit::Draft;
use tenrec_runtime::{Engine, Options, Session};

use super::*;

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");

#[test]
fn calls_branches_loops_and_custom_gradients_give_what_tensorflow_gives() -> Result<()> {
    for record in [records("models"), records("custom")].concat() {
        let model = Model::load(recorded(record["name"].as_str().unwrap()))?;
        let (x, variables) = (decode(&record["x"]), model.trainable_variables()?);
        let wanted = record["gradients"].as_object().unwrap();
        assert_eq!(Vec::from_iter(variables.keys()), Vec::from_iter(wanted.keys()));
        let check = |mut tape: Tape, names: &[&String]| {
            let y = tape.record(|| model.run([("x", &x)]))?.remove("y").unwrap();
            assert_close(&y, &decode(&record["y"]), 1e-5);
            let loss = tape.record(|| weighted_sum(&[y]))?;
            let gradients = tape.gradients(&loss, names.iter().map(|&name| &variables[name]))?;
            for (got, &name) in gradients.iter().zip(names) {
                assert_close(got.as_ref().unwrap(), &decode(&wanted[name]), 1e-4);
            }
            Ok::<_, Error>(())
        };
        check(Tape::new(), &Vec::from_iter(variables.keys()))?;
        for (name, variable) in &variables {
            check(Tape::watching([variable]), &[name])?;
        }
    }
    Ok(())
}

#[test]
fn a_models_input_has_first_and_second_derivatives() -> Result<()> {
    let (model, x) = (Model::load(recorded("tabled"))?, Random::new(1)?.normal([3, 2])?);
    let slope = |x: Tensor| {
        let mut tape = Tape::watching([&x]);
        let y = tape.record(|| model.run([("x", &x)]))?.remove("y").unwrap();
        weighted_sum(&[tape.gradients(&y, [&x])?.remove(0).unwrap()])
    };
    for mut tape in [Tape::new(), Tape::watching([&x])] {
        let first = tape.record(|| slope(x.clone()))?;
        let second = tape.gradients(&first, [&x])?.remove(0).unwrap();
        assert!(!differs(&numbers(&second), &slopes(&x, 1e-2, slope), 1e-2));
    }
    Ok(())
}

/// What `TF_AddGradients` makes of a model's `y` and its variable `scale`, for the weighted sum.
fn added_gradient(name: &str, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let mut file = tenrec_formats::load(recorded(name), None)?;
    let signature = &file.signatures["serving_default"];
    let (input, output) = (signature.inputs[0].tensor, signature.outputs[0].tensor);
    let scale = file.graph.find_output("scale").unwrap();
    let session = Session::load(Engine::new(Options::default()), &mut file)?;
    let mut draft = Draft::new(session.graph(), session.library(), |_, _| tenrec_core::bail!("no"));
    let attrs = tenrec_ops::attrs! { "dtype" => DType::F32 };
    let node = draft.add(tenrec_graph::edit::NewNode::new("seed", "Placeholder", &[], attrs))?;
    let seed = tenrec_graph::Output { node, index: 0 };
    let gradient = draft.add_gradients(None, &[output], &[scale], Some(&[seed]))?[0].unwrap();
    session.set_graph(Arc::clone(draft.graph()), Arc::clone(draft.library()));
    let weights = Vec::from_iter((1..=numbers(y).len()).map(|i| (i as f32).cos()));
    let feeds = [x, &Tensor::new(y.shape()?, &weights)?].map(internal::value);
    let feeds = feeds.into_iter().collect::<Result<_>>()?;
    Ok(internal::tensor(session.run(&[input, seed], feeds, &[gradient], &[]).wait()?.remove(0)))
}

#[test]
fn gradients_that_are_added_to_a_graph_are_the_custom_ones() -> Result<()> {
    for record in &records("custom")[..2] {
        let (x, y) = (decode(&record["x"]), decode(&record["y"]));
        let got = added_gradient(record["name"].as_str().unwrap(), &x, &y)?;
        assert_close(&got, &decode(&record["gradients"]["scale"]), 1e-4);
    }
    Ok(())
}

#[test]
fn a_custom_gradient_that_was_not_saved_is_refused_by_name() -> Result<()> {
    let (model, x) = (Model::load(recorded("unsaved"))?, Tensor::new([1, 2], &[1f32, 2.0])?);
    let mut optimizer = Sgd::new(0.1).build(&model.variables()?)?;
    let step = optimizer.minimize(|| Ok(model.run([("x", &x)])?.pop_first().unwrap().1));
    assert_fails(step, "custom gradient 'CustomGradient-");
    Ok(())
}

#[test]
fn what_a_tape_does_not_watch_runs_fused() -> Result<()> {
    let context = Context::builder().build()?;
    let model = context.load(DIGITS)?;
    let (images, variables) = (Random::new(3)?.uniform([4, 8, 8, 1])?, model.variables()?);
    let head = Vec::from_iter(variables.iter().filter(|it| it.0.contains("dense")).map(|it| it.1));
    let profile = internal::engine(&context).profile();
    let run = |mut tape: Tape| {
        profile.start();
        let y = tape.record(|| model.run([("image", &images)])?["probabilities"].square())?;
        let steps = profile.stop();
        let convolves =
            |step: &&tenrec_runtime::StepTime| step.nodes.iter().any(|it| it.op == "Conv2D");
        let fused = Vec::from_iter(steps.iter().filter(convolves).map(|step| step.nodes.len() > 1));
        Ok::<_, Error>((fused, tape.gradients(&y, &head)?, tape))
    };
    let (fused, got, tape) = run(Tape::watching(&head))?;
    let (apart, wanted, _) = run(Tape::new())?;
    assert!(!fused.is_empty() && !fused.contains(&false) && !apart.contains(&true));
    for (got, wanted) in got.iter().zip(&wanted) {
        assert_close(got.as_ref().unwrap(), wanted.as_ref().unwrap(), 1e-4);
    }
    assert_fails(tape.gradients(&images, [&images]), "does not watch source 0");
    Ok(())
}

#[test]
fn fine_tuning_resumes_bit_for_bit_with_a_base_that_another_optimizer_trains() -> Result<()> {
    let (images, folder) = (Random::new(3)?.uniform([4, 8, 8, 1])?, tempfile::tempdir()?);
    let train = |model: &Model, steps: usize| {
        let (head, base): (Vec<_>, Vec<_>) =
            model.trainable_variables()?.into_iter().partition(|(name, _)| name.contains("dense"));
        let step = |part: &Vec<(String, Variable)>| {
            let mut optimizer = Sgd::new(0.1).build(part.iter().map(|(name, it)| (name, it)))?;
            let loss = || model.run([("image", &images)])?["probabilities"].square();
            Ok(numbers(&optimizer.minimize(loss)?))
        };
        [&head, &base].into_iter().cycle().take(steps).map(step).collect::<Result<Vec<_>>>()
    };
    for before in [1, 2] {
        let (model, resumed) = (Model::load(DIGITS)?, Model::load(DIGITS)?);
        train(&model, before)?;
        Checkpoint::new().model("net", &model)?.save(folder.path().join("run"))?;
        Checkpoint::new().model("net", &resumed)?.restore(folder.path().join("run"))?;
        assert_eq!(train(&resumed, 3)?, train(&model, 3)?);
    }
    Ok(())
}

#[test]
fn the_random_ops_of_a_model_resume_from_a_checkpoint() -> Result<()> {
    let (folder, wanted) = (tempfile::tempdir()?, records("noisy"));
    let load = || {
        let model = Model::load(recorded("noisy"))?;
        Ok::<_, Error>((Checkpoint::new().variables(&model.trainable_variables()?), model))
    };
    for name in ["noisy", "noisy.safetensors"] {
        let ((saved, model), (restored, resumed)) = (load()?, load()?);
        model.run([])?;
        saved.save(folder.path().join(name))?;
        restored.restore(folder.path().join(name))?;
        let mut last = Vec::new();
        for wanted in &wanted[1..] {
            let (ours, theirs) = (resumed.run([])?, model.run([])?);
            assert_close(&ours["seeded"], &decode(&wanted["seeded"]), 1e-6);
            assert_eq!(numbers(&ours["free"]), numbers(&theirs["free"]));
            assert_ne!(std::mem::replace(&mut last, numbers(&ours["free"])), last);
        }
    }
    let (checkpoint, model) = load()?;
    checkpoint.restore(recorded("../samples/noisy.safetensors"))?;
    assert_close(&model.run([])?["seeded"], &decode(&wanted[1]["seeded"]), 1e-6);

    // Without their state, the ops go on from where they are.
    let (scale, old) = (Variable::new(&Tensor::scalar(1f32)?)?, folder.path().join("old"));
    Checkpoint::new().variables([("scale", &scale)]).save(&old)?;
    checkpoint.restore(&old)?;
    assert_close(&model.run([])?["seeded"], &decode(&wanted[2]["seeded"]), 1e-6);
    Ok(())
}

#[test]
fn a_signature_serves_what_was_fine_tuned() -> Result<()> {
    let (model, untouched) = (Model::load(DIGITS)?, Model::load(DIGITS)?);
    let images = (Random::new(3)?.uniform([4, 8, 8, 1])? * 255.0)?;
    let labels = Tensor::new([4], &[1i64, 4, 5, 9])?;
    let odds = |model: &Model| {
        Ok::<_, Error>(model.run([("image", &images)])?.remove("probabilities").unwrap())
    };
    let before = odds(&model)?;
    assert_ne!(numbers(&before.argmax(1)?), numbers(&labels));

    let trainable = model.trainable_variables()?;
    let mut fixed = model.variables()?;
    fixed.retain(|name, _| !trainable.contains_key(name));
    assert_eq!((trainable.len(), fixed.len()), (7, 2));
    assert!(fixed.keys().all(|name| name.contains("moving_")));
    let mut optimizer = Adam::new(0.01).build(&trainable)?;
    for _ in 0..25 {
        optimizer.minimize(|| (odds(&model)? + 1e-9)?.log()?.softmax_cross_entropy(&labels))?;
    }
    assert_eq!(numbers(&odds(&model)?.argmax(1)?), numbers(&labels));
    assert_close(&odds(&untouched)?, &before, 0.0);
    assert_fails(Tape::new().record(|| model.run([])), "no value was given for 'image'");
    Ok(())
}
