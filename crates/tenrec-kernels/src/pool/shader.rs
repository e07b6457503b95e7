//! The shaders of pools: four channels at a time.

use tenrec_core::DType;
use tenrec_core::prim::{CompareOp, PoolKind};
use tenrec_shader::{Input, IntoVal, Val, input, param, select, uint, var, when};

use super::geometry::{Geometry, Pixel};
use crate::fold::Fold;
use crate::item::{Item, ItemVar};
use crate::lanes::Lanes;
use crate::math::float::divide;
use crate::{Program, math};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Job {
    Forward(PoolKind),
    /// A window without a number gives its first tap, and one without a tap gives -1.
    ArgMax,
    /// That of a maximum takes the `int32` result of `ArgMax` as its second input.
    Gradient(PoolKind),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PoolShader {
    pub job: Job,
    pub dtype: DType,
    pub output: DType,
    pub rank: usize,
    pub lanes: Lanes,
    pub resumes: bool,
}

const NONE: u32 = u32::MAX;

impl Program for PoolShader {
    fn name(&self) -> String {
        let job = match self.job {
            Job::Forward(kind) => format!("{kind:?}"),
            Job::ArgMax => "argmax".into(),
            Job::Gradient(kind) => format!("{kind:?}-grad"),
        };
        format!("pool-{job}-{}d-{}{}", self.rank, self.dtype, self.lanes.suffix()).to_lowercase()
    }

    fn record(&self) {
        let (x, winners) = (input(), (self.job == Job::Gradient(PoolKind::Max)).then(input));
        let (previous, geometry, is_last) =
            (self.resumes.then(input), Geometry::param(self.rank), param().ne(0));
        self.lanes.each(self.output, |flat| {
            let earlier = previous.map(|previous| self.lanes.load(previous, self.output, flat));
            let task = Task {
                shader: self,
                geometry: &geometry,
                x,
                pixel: geometry.pixel(flat),
                earlier,
                is_last,
            };
            match self.job {
                Job::Forward(kind) => task.forward(kind),
                Job::ArgMax => task.arg_max(),
                Job::Gradient(kind) => task.gradient(kind, winners, flat),
            }
        });
    }
}

/// One invocation.
struct Task<'a> {
    shader: &'a PoolShader,
    geometry: &'a Geometry,
    x: Input,
    pixel: Pixel,
    earlier: Option<Item>,
    is_last: Val,
}

impl Task<'_> {
    /// Where the pixel's image starts in the pool's input.
    fn image_start(&self) -> Val {
        let slides = self.geometry.slides.iter();
        slides.fold(self.pixel.image * self.geometry.channels, |size, slide| size * slide.input)
    }

    /// Whether this tap of the pixel's window is inside the input, and its position there.
    fn tap(&self, taps: &[Val]) -> (Val, Val) {
        let (mut inside, mut at) = (true.val(), Vec::new());
        for ((slide, &window), &tap) in self.geometry.slides.iter().zip(&self.pixel.at).zip(taps) {
            at.push(slide.source(window, tap));
            inside = inside & at[at.len() - 1].lt(slide.input);
        }
        (inside, self.geometry.position(&Pixel { at, ..self.pixel }, |slide| slide.input))
    }

    /// Runs `visit` with the elements at `position`, and with the lanes in which they count.
    fn with_elements(&self, inside: Val, position: Val, visit: impl FnOnce(Item, Val, Val)) {
        let PoolShader { dtype, lanes, .. } = *self.shader;
        when(inside.any(), || {
            let inside = if lanes == Lanes::Together { true.val() } else { inside };
            let position = select(inside, position, 0);
            visit(lanes.load(self.x, dtype, position), inside, position);
        });
    }

    fn forward(&self, kind: PoolKind) -> Item {
        let fold = if kind == PoolKind::Max { Fold::Peak } else { Fold::Sum };
        let total = ItemVar::new(self.earlier.unwrap_or(fold.start(self.shader.dtype)), 4);
        self.geometry.each_step(|taps| {
            let (inside, position) = self.tap(taps);
            self.with_elements(inside, position, |x, inside, _| {
                total.set(fold.combine_if(inside, total.get(), x))
            });
        });
        match kind {
            PoolKind::Average => total.get().map(|sum| {
                divide(sum, select(self.is_last, self.geometry.population(&self.pixel.at), 1.0))
            }),
            _ => total.get(),
        }
    }

    fn arg_max(&self) -> Item {
        let PoolShader { dtype, output, lanes, .. } = *self.shader;
        let (start, lowest) = (self.image_start(), Fold::Max.start(dtype));
        let winner = var(self.earlier.map_or(uint(NONE), |earlier| earlier.val().bits()).splat(4));
        let best = ItemVar::new(lowest, 4);
        if self.earlier.is_some() {
            let none = winner.get().eq(NONE);
            best.set(Item::select(
                none,
                lowest,
                Item::load(self.x, dtype, select(none, 0, start + winner)),
            ));
        }
        self.geometry.each_step(|taps| {
            let (inside, position) = self.tap(taps);
            self.with_elements(inside, position, |x, inside, position| {
                let [above, level] =
                    [CompareOp::Less, CompareOp::Equal].map(|op| math::compare(op, best.get(), x));
                let wins = inside & (above | (level & winner.get().eq(NONE)));
                best.set(Item::select(wins, x, best.get()));
                winner.set(select(wins, lanes.each_position(position - start), winner));
            });
        });
        let slides = self.geometry.slides.iter().zip(&self.pixel.at);
        let (_, first) =
            self.tap(&slides.map(|(slide, &at)| slide.taps_inside(at)[0]).collect::<Vec<_>>());
        let defaults =
            self.is_last & self.geometry.population(&self.pixel.at).gt(0.0) & winner.get().eq(NONE);
        winner.set(select(defaults, lanes.each_position(first - start), winner));
        math::cast(Item::new(DType::I32, winner.get().as_int()), output)
    }

    fn gradient(&self, kind: PoolKind, winners: Option<Input>, flat: Val) -> Item {
        let (PoolShader { dtype, lanes, .. }, geometry) = (self.shader, self.geometry);
        let total = ItemVar::new(self.earlier.unwrap_or(Item::zero(*dtype)), 4);
        let own = lanes.each_position(flat - self.image_start());
        // The padded position, and the last window that starts no later.
        let latest = |(slide, &at): (&super::geometry::Slide, &Val)| {
            (at + slide.pad, slide.stride.quotient(at + slide.pad).min(slide.output - 1))
        };
        let latest: Vec<(Val, Val)> =
            geometry.slides.iter().zip(&self.pixel.at).map(latest).collect();
        geometry.each_step(|steps| {
            let (mut covers, mut at) = (true.val(), Vec::new());
            for ((slide, &(padded, last)), &back) in geometry.slides.iter().zip(&latest).zip(steps)
            {
                let (tap, between) =
                    slide.dilation.split(padded - (last - back) * slide.stride.value);
                covers = covers & back.le(last) & tap.lt(slide.size) & between.eq(0);
                at.push(last - back);
            }
            let window = Pixel { at, ..self.pixel };
            self.with_elements(
                covers,
                geometry.position(&window, |slide| slide.output),
                |share, covers, position| {
                    let won = |winners| lanes.load(winners, DType::U32, position).val().eq(own);
                    let share = match kind {
                        PoolKind::Average => {
                            share.map(|share| divide(share, geometry.population(&window.at)))
                        }
                        _ => share,
                    };
                    total.set(Fold::Sum.combine_if(
                        covers & winners.map_or(true.val(), won),
                        total.get(),
                        share,
                    ));
                },
            );
        });
        total.get()
    }
}
