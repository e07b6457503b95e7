//! Times the ops of `cases.txt` through the Rust API, small and large, and prints the slowest first.
//!
//!     cargo bench -p tenrec --bench ops -- [FAMILY or OP..]

use std::time::{Duration, Instant};

use tenrec::{Adam, Attr, Checkpoint, DType, Op, Result, Tape, Tensor, Variable};

const SIDES: [usize; 2] = [8, 512];

/// Makes inputs and attrs from the notation of `cases.txt`, for one value of `n`.
struct Maker {
    n: usize,
    rng: fastrand::Rng,
    /// The results of the latest op that had any for the lines after it.
    earlier: Vec<Tensor>,
}

fn dtype(name: &str) -> Option<DType> {
    use DType::*;
    let all = [("f16", F16), ("f32", F32), ("f64", F64), ("c64", C64), ("bool", Bool)];
    let integers = [("u8", U8), ("i32", I32), ("i64", I64)];
    all.iter().chain(&integers).find(|known| known.0 == name).map(|known| known.1)
}

fn typed(shape: &[usize], numbers: &[f64], name: &str) -> Result<Tensor> {
    let cast = Op::new("Cast").attr("DstT", dtype(name).expect("a type"));
    Ok(cast.input(&Tensor::new(shape, numbers)?).run()?.remove(0))
}

impl Maker {
    fn number(&self, text: &str) -> f64 {
        match text {
            "n" => self.n as f64,
            "N" => (self.n * self.n) as f64,
            _ => text.parse().expect("a number"),
        }
    }

    fn input(&mut self, text: &str) -> Result<Tensor> {
        if let Some(index) = text.strip_prefix('@') {
            return Ok(self.earlier[index.parse().unwrap_or(0)].clone());
        }
        let (kind, rest) = text.split_at(text.find(['[', '(', '=']).expect("an input"));
        if let Some(scalar) = rest.strip_prefix('=') {
            return match kind {
                "str" => Tensor::scalar(scalar.to_owned()),
                _ => typed(&[], &[self.number(scalar)], kind),
            };
        }
        let (list, bound) = rest[1..].split_once([']', ')']).expect("a closing bracket");
        let list = Vec::from_iter(list.split(',').map(|item| self.number(item)));
        if rest.starts_with('(') {
            return typed(&[list.len()], &list, kind);
        }
        let (shape, n) = (Vec::from_iter(list.iter().map(|&size| size as usize)), self.n);
        let count = shape.iter().product();
        let mut numbers = Vec::from_iter((0..count).map(|_| 0.05 + 0.9 * self.rng.f64()));
        let texts = |write: fn(f64) -> String| Vec::from_iter(numbers.iter().map(|&x| write(x)));
        match kind {
            "str" => {
                Tensor::new(&shape, &texts(|x| format!("Word {} of a text", (x * 1e4) as u32)))
            }
            "num" => Tensor::new(&shape, &texts(|x| format!("{x:.5}"))),
            "coo" => {
                let indices = (0..count).flat_map(|at| [(at / n) as i64, (at % n) as i64]);
                Tensor::new([count, 2], &Vec::from_iter(indices))
            }
            "var" => Ok(Variable::new(&typed(&shape, &numbers, "f32")?)?.handle().clone()),
            "spd" => {
                let side = shape[shape.len() - 1];
                let diagonal = (0..count).filter(|at| at / side % side == at % side);
                diagonal.for_each(|at| numbers[at] += side as f64);
                typed(&shape, &numbers, "f32")
            }
            _ if bound.is_empty() => typed(&shape, &numbers, kind),
            _ => {
                let limit = self.number(bound.trim_start_matches(['<', '=']));
                numbers.fill_with(|| (self.rng.f64() * limit).floor());
                if bound.starts_with("<=") {
                    numbers.sort_by(f64::total_cmp);
                }
                typed(&shape, &numbers, kind)
            }
        }
    }

    /// The microseconds of a call, and the nanoseconds for each element of its largest operand.
    fn time(&mut self, name: &str, arguments: &str) -> Result<(f64, f64)> {
        let (inputs, attrs) = arguments.split_once(';').unwrap_or((arguments, ""));
        let (attrs, work) = attrs.split_once(" x ").unwrap_or((attrs, "1"));
        let tensors = inputs.split_whitespace().map(|input| self.input(input));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let attrs = attrs.split_whitespace().filter_map(|pair| pair.split_once('='));
        let op =
            attrs.fold(Op::new(name), |op, (key, text)| op.attr(key, attr(text))).inputs(&tensors);
        let results = op.clone().run()?;
        let sizes = tensors.iter().chain(&results).map(|x| Ok(x.shape()?.iter().product()));
        let elements = sizes.collect::<Result<Vec<usize>>>()?.into_iter().fold(1, usize::max);
        let seconds = median(|| op.clone().run())?;
        if !results.is_empty() {
            self.earlier = results;
        }
        Ok((seconds * 1e6, seconds * 1e9 / elements as f64 / self.number(work)))
    }
}

/// The median seconds of a call.
fn median<T>(mut call: impl FnMut() -> Result<T>) -> Result<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < Duration::from_millis(10) {
        let start = Instant::now();
        call()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64())
}

/// The seconds of what the API does around ops, on `n` x `n` floats.
fn api(n: usize) -> Result<Vec<(&'static str, f64)>> {
    let numbers = vec![0.5f32; n * n];
    let x = Tensor::new([n, n], &numbers)?;
    let (weight, folder) = (Variable::new(&x)?, tempfile::tempdir().expect("a temporary folder"));
    let loss = || (weight.read()? * &x)?.square()?.mean(&[0, 1]);
    let mut optimizer = Adam::new(0.001).build([("weight", &weight)])?;
    let (checkpoint, path) =
        (Checkpoint::new().variables([("weight", &weight)]), folder.path().join("saved"));
    let gradients = || {
        let mut tape = Tape::new();
        let loss = tape.record(loss)?;
        tape.gradients(&loss, [&weight])
    };
    Ok(vec![
        ("Tensor::new", median(|| Tensor::new([n, n], &numbers))?),
        ("Tensor::to_vec", median(|| x.to_vec::<f32>())?),
        ("Tensor + number", median(|| &x + 1.0)?),
        ("Tensor::slice", median(|| x.slice(&[1, 1], &[n - 1, n - 1]))?),
        ("a loss of four ops", median(loss)?),
        ("that loss and Tape::gradients", median(gradients)?),
        ("that loss and Optimizer::minimize", median(|| optimizer.minimize(loss))?),
        ("Checkpoint::save", median(|| checkpoint.save(&path))?),
        ("Checkpoint::restore", median(|| checkpoint.restore(&path))?),
    ])
}

fn attr(text: &str) -> Attr {
    let list = text.split(',').map(str::parse).collect::<Result<Vec<i64>, _>>();
    match (list, text.parse::<bool>(), dtype(text)) {
        (Ok(list), ..) if list.len() == 1 => list[0].into(),
        (Ok(list), ..) => list.into(),
        (_, Ok(flag), _) => flag.into(),
        (.., Some(dtype)) => dtype.into(),
        _ => text.into(),
    }
}

fn main() -> Result<()> {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let mut makers = SIDES.map(|n| Maker { n, rng: fastrand::Rng::with_seed(0), earlier: vec![] });
    let lines =
        Vec::from_iter(include_str!("cases.txt").lines().filter(|line| !line.starts_with('#')));
    let (mut family, mut rows) = ("", Vec::new());
    for (at, line) in lines.iter().enumerate() {
        let Some((names, arguments)) = line.split_once(": ") else {
            family = line;
            continue;
        };
        let is_needed = lines[at + 1..].iter().take(2).any(|next| next.contains('@'));
        for name in names.split(' ') {
            let is_wanted =
                wanted.is_empty() || wanted.iter().any(|word| word == name || word == family);
            if is_wanted || is_needed {
                let [small, large] = makers.each_mut().map(|maker| maker.time(name, arguments));
                let failed = |error: tenrec::Error| error.within(name);
                let (small, (large, each)) = (small.map_err(failed)?.0, large.map_err(failed)?);
                let row =
                    format!("{each:10.3} {small:9.2} {large:9.0}  {family:7}{name}: {arguments}");
                rows.extend(is_wanted.then_some((each, row)));
            }
        }
    }
    if wanted.is_empty() || wanted.iter().any(|word| word == "api") {
        for ((name, small), (_, large)) in api(SIDES[0])?.into_iter().zip(api(SIDES[1])?) {
            let (each, small, large) =
                (large * 1e9 / SIDES[1].pow(2) as f64, small * 1e6, large * 1e6);
            rows.push((each, format!("{each:10.3} {small:9.2} {large:9.0}  api    {name}")));
        }
    }
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    println!("ns/element  small µs  large µs");
    rows.iter().for_each(|(_, row)| println!("{row}"));
    Ok(())
}
