//! Optimised and unoptimised execution agree on random graphs.

use fastrand::Rng;

use super::*;

#[derive(Clone)]
struct Node {
    wire: Wire,
    shape: Vec<usize>,
}

struct Generator {
    b: Builder,
    rng: Rng,
    nodes: Vec<Node>,
}

fn ints(numbers: impl IntoIterator<Item = usize>) -> Value {
    vector(&Vec::from_iter(numbers.into_iter().map(|number| number as i32)))
}

impl Generator {
    /// With one input, whose four axes have lengths in `dims`.
    fn start(seed: u64, dims: std::ops::Range<usize>) -> (Generator, [(Wire, Value); 1]) {
        let (mut b, mut rng) = (Builder::default(), Rng::with_seed(seed));
        let (wire, shape) =
            (b.placeholder(DType::F32), Vec::from_iter((0..4).map(|_| rng.usize(dims.clone()))));
        let feeds = [(wire, noise(&mut rng, &shape))];
        (Generator { b, rng, nodes: vec![Node { wire, shape }] }, feeds)
    }

    fn grow(&mut self, count: usize) {
        for _ in 0..count {
            let input = self.pick();
            let node = match self.rng.u8(..10) {
                0..5 => self.arithmetic(input),
                5..8 => self.rearrangement(input),
                _ => self.product(input),
            };
            self.nodes.push(node);
        }
    }

    /// Mostly the newest node, so that chains form, and sometimes any, so that they branch.
    fn pick(&mut self) -> Node {
        let newest = self.nodes.len() - 1;
        self.nodes[if self.rng.u8(..4) == 0 { self.rng.usize(..=newest) } else { newest }].clone()
    }

    fn constant(&mut self, shape: &[usize]) -> Wire {
        self.b.constant(noise(&mut self.rng, shape))
    }

    /// A node or a constant that broadcasts to `shape`.
    fn operand(&mut self, shape: &[usize]) -> Wire {
        let fits = |node: &&Node| node.shape.iter().zip(shape).all(|(&a, &b)| a == b || a == 1);
        let fitting = Vec::from_iter(self.nodes.iter().filter(fits).map(|node| node.wire));
        match self.rng.u8(..5) {
            0 => self.constant(&[]),
            1 => self.constant(&shape[3..]),
            2 => {
                let shape =
                    Vec::from_iter(shape.iter().map(|&dim| if self.rng.bool() { dim } else { 1 }));
                self.constant(&shape)
            }
            _ => self.rng.choice(fitting).unwrap(),
        }
    }

    fn arithmetic(&mut self, Node { wire, shape }: Node) -> Node {
        let wire = if self.rng.u8(..3) == 0 {
            let ops = ["Relu", "Relu6", "Tanh", "Sigmoid", "Neg", "Abs", "Softmax", "Identity"];
            self.b.op(self.rng.choice(ops).unwrap(), &[wire])
        } else {
            let mut operands = [wire, self.operand(&shape)];
            self.rng.shuffle(&mut operands);
            let ops = ["AddV2", "AddV2", "Sub", "Mul", "Maximum", "Minimum"];
            self.b.op(self.rng.choice(ops).unwrap(), &operands)
        };
        Node { wire, shape }
    }

    fn rearrangement(&mut self, Node { wire, mut shape }: Node) -> Node {
        let (axis, mut order) = (self.rng.usize(..4), [0, 1, 2, 3]);
        self.rng.shuffle(&mut order);
        let wire = match self.rng.u8(..7) {
            0 => {
                shape = order.map(|axis| shape[axis]).into();
                self.b.by("Transpose", wire, ints(order))
            }
            1 => {
                shape = order.map(|axis| shape[axis]).into();
                self.b.by("Reshape", wire, ints(shape.clone()))
            }
            2 => self.b.by("ReverseV2", wire, ints([axis])),
            3 => {
                let start = self.rng.usize(..shape[axis]);
                shape[axis] -= start;
                let begin = ints((0..4).map(|other| if other == axis { start } else { 0 }));
                let bounds = [self.b.constant(begin), self.b.constant(ints(shape.clone()))];
                self.b.op("Slice", &[wire, bounds[0], bounds[1]])
            }
            4 => {
                let mut amounts = [0; 8];
                (amounts[2 * axis], amounts[2 * axis + 1]) =
                    (self.rng.usize(..3), self.rng.usize(..2));
                shape[axis] += amounts.iter().sum::<usize>();
                self.b.by("Pad", wire, ints(amounts).reshaped([4, 2]).unwrap())
            }
            5 => {
                let (other, along) =
                    (self.b.op("Tanh", &[wire]), self.b.constant(scalar(axis as i32)));
                shape[axis] *= 2;
                self.b.op("ConcatV2", &[other, wire, along])
            }
            _ => {
                shape[axis] = 1;
                let along = self.b.constant(ints([axis]));
                self.b.with("Mean", attrs! { "keep_dims" => true }, &[wire, along])
            }
        };
        Node { wire, shape }
    }

    fn product(&mut self, Node { wire, mut shape }: Node) -> Node {
        let (depth, channels) =
            (shape[3], if self.rng.bool() { shape[3] } else { self.rng.usize(1..10) });
        let wire = match self.rng.u8(..3) {
            0 => {
                let (size, stride) = (self.rng.usize(1..4), self.rng.usize(1..3));
                shape =
                    vec![shape[0], shape[1].div_ceil(stride), shape[2].div_ceil(stride), channels];
                let filter = self.constant(&[size, size, depth, channels]);
                let attrs = attrs! { "strides" => [1, stride, stride, 1], "padding" => "SAME" };
                self.b.with("Conv2D", attrs, &[wire, filter])
            }
            1 => {
                shape[3] = channels;
                let weights = self.constant(&[depth, channels]);
                self.b.op("BatchMatMulV2", &[wire, weights])
            }
            _ => {
                shape[3] = shape[2];
                let bounded = self.b.op("Tanh", &[wire]);
                self.b.with("BatchMatMulV2", attrs! { "adj_y" => true }, &[wire, bounded])
            }
        };
        Node { wire, shape }
    }
}

#[test]
fn branches_that_run_side_by_side_give_the_bits_of_one_thread() {
    for seed in 0..100 {
        let (mut g, feeds) = Generator::start(seed, 7..12);
        g.grow(2);
        let trunk = g.nodes.clone();
        let towers = [(); 5].map(|()| {
            g.nodes = trunk.clone();
            g.grow(5);
            g.nodes[7].wire
        });
        let [alone, together] = [1, 4].map(|threads| {
            let session = g.b.start(Options { threads: Some(threads), ..Options::default() });
            session.run(&feeds, &towers, &[]).unwrap()
        });
        assert_eq!(alone, together, "seed {seed}");
    }
}

#[test]
fn neither_optimising_nor_the_order_of_branches_changes_a_result() {
    for seed in 0..400 {
        let (mut g, feeds) = Generator::start(seed, 1..6);
        g.grow(14);
        let fetches = [g.nodes[14].wire, g.nodes[g.rng.usize(..14)].wire];
        let [fused, plain] = [true, false].map(|optimize| {
            g.b.start(Options { optimize, ..Options::default() })
                .run(&feeds, &fetches, &[])
                .unwrap()
        });
        fused.iter().zip(&plain).for_each(|(a, b)| assert_close(a, b, &format!("seed {seed}")));

        let branches = [11, 12, 13, 14].map(|node| g.nodes[node].wire);
        let [forwards, backwards] = [false, true].map(|reverses_branches| {
            let options =
                Options { optimize: seed % 2 == 0, reverses_branches, ..Options::default() };
            g.b.start(options).run(&feeds, &branches, &[]).unwrap()
        });
        assert_eq!(forwards, backwards, "seed {seed}");
    }
}
