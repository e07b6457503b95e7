//! Strided views: how an index into a shape becomes a position in a flat array.

use smallvec::SmallVec;

use crate::Shape;

/// Elements to step for each axis. 0 broadcasts, and a negative stride reverses.
pub type Strides = SmallVec<[isize; 5]>;

/// Maps `index` to `offset + sum(index[axis] * strides[axis])`. The shape is kept by its user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    pub offset: usize,
    pub strides: Strides,
}

impl View {
    /// The row-major layout of `shape`.
    pub fn dense(shape: &[usize]) -> View {
        let mut strides = Strides::from_elem(0, shape.len());
        let mut step = 1isize;
        for (stride, &dim) in strides.iter_mut().zip(shape).rev() {
            *stride = step;
            step = step.wrapping_mul(dim as isize);
        }
        View { offset: 0, strides }
    }

    /// A dense array of shape `source`, broadcast to a shape of `rank` axes.
    pub fn broadcast(source: &[usize], rank: usize) -> View {
        let mut strides = Strides::from_elem(0, rank - source.len());
        let dense = View::dense(source).strides;
        strides.extend(dense.iter().zip(source).map(|(&s, &dim)| if dim == 1 { 0 } else { s }));
        View { offset: 0, strides }
    }

    /// Axis `i` of the result is axis `order[i]` of this view.
    pub fn permuted(&self, order: &[usize]) -> View {
        View { offset: self.offset, strides: order.iter().map(|&a| self.strides[a]).collect() }
    }

    /// Along `axis`, starts at `start` and takes every `step`th element.
    pub fn stepped(mut self, axis: usize, start: usize, step: isize) -> View {
        let stride = self.strides[axis];
        self.offset = self.offset.wrapping_add_signed(stride.wrapping_mul(start as isize));
        self.strides[axis] = stride.wrapping_mul(step);
        self
    }

    /// Whether walking `shape` visits positions 0, 1, 2 and so on.
    pub fn is_dense(&self, shape: &[usize]) -> bool {
        let dense = View::dense(shape).strides;
        let mut axes = shape.iter().zip(self.strides.iter().zip(&dense));
        self.offset == 0 && axes.all(|(&dim, (ours, dense))| dim == 1 || ours == dense)
    }

    /// The order of the axes in which it is dense, if it is a transpose of a dense array.
    pub fn dense_order(&self, shape: &[usize]) -> Option<Vec<usize>> {
        let mut order = Vec::from_iter(0..shape.len());
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        let stored: Shape = order.iter().map(|&axis| shape[axis]).collect();
        self.permuted(&order).is_dense(&stored).then_some(order)
    }

    /// Whether walking `shape` stays inside an array of `count` elements.
    pub fn fits(&self, shape: &[usize], count: usize) -> bool {
        let (mut low, mut high) = (self.offset as i128, self.offset as i128);
        for (&dim, &stride) in shape.iter().zip(&self.strides) {
            let reach = (dim as i128 - 1) * stride as i128;
            let end = if reach < 0 { &mut low } else { &mut high };
            *end = end.saturating_add(reach);
        }
        shape.len() == self.strides.len()
            && (shape.contains(&0) || low >= 0 && high < count as i128)
    }

    /// The position of the `flat`th index of `shape`. For reference code: kernels step instead.
    pub fn position(&self, shape: &[usize], mut flat: usize) -> usize {
        let mut position = self.offset;
        for (&dim, &stride) in shape.iter().zip(&self.strides).rev() {
            position = position.wrapping_add_signed((flat % dim) as isize * stride);
            flat /= dim;
        }
        position
    }

    /// Drops axes of size 1 and merges neighbours that all `views` walk as one, which leaves the
    /// order of the walk unchanged. Returns the new shape, which has no axes for a single element.
    pub fn collapse(shape: &[usize], views: &mut [View]) -> Shape {
        let mut collapsed = Shape::scalar();
        for (axis, &dim) in shape.iter().enumerate().filter(|(_, dim)| **dim != 1) {
            let kept = collapsed.rank();
            let continues = |view: &View| {
                view.strides[kept - 1] == view.strides[axis].wrapping_mul(dim as isize)
            };
            if kept > 0 && views.iter().all(continues) {
                collapsed[kept - 1] *= dim;
            } else {
                collapsed.push(dim);
            }
            for view in views.iter_mut() {
                view.strides[collapsed.rank() - 1] = view.strides[axis];
            }
        }
        for view in views {
            view.strides.truncate(collapsed.rank());
        }
        collapsed
    }

    /// Looks through an intermediate array. If `self` walks `shape` over an array that was made by
    /// walking `inner` over `inner_shape`, the result walks `shape` over the source of `inner`.
    /// `None` if no strides can express that.
    pub fn through(&self, shape: &[usize], inner: &View, inner_shape: &[usize]) -> Option<View> {
        if shape.contains(&0) || inner_shape.contains(&0) {
            return None;
        }
        let mut inner = [inner.clone()];
        let dims = View::collapse(inner_shape, &mut inner);
        let ([inner], units) = (inner, View::dense(&dims).strides);
        // The lowest and highest index that the walk reaches on each inner axis. As long as they
        // stay on the axis nothing carries into the next one, and the mapping is linear.
        let start = |(&unit, &dim): (&isize, &usize)| self.offset as isize / unit % dim as isize;
        let mut reach: Vec<_> = units.iter().zip(&*dims).map(start).map(|at| (at, at)).collect();
        let mut strides = Strides::from_elem(0, shape.len());
        for (axis, (&dim, &stride)) in shape.iter().zip(&self.strides).enumerate() {
            if dim == 1 || stride == 0 {
                continue;
            }
            let along = units.iter().position(|unit| stride % unit == 0)?;
            let step = stride / units[along];
            let (low, high) = &mut reach[along];
            *(if step < 0 { low } else { high }) += step * (dim as isize - 1);
            strides[axis] = step * inner.strides[along];
        }
        let inside =
            reach.iter().zip(&*dims).all(|(&(low, high), &dim)| low >= 0 && high < dim as isize);
        inside.then(|| View { offset: inner.position(&dims, self.offset), strides })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walk(view: &View, shape: &[usize]) -> Vec<usize> {
        (0..shape.iter().product()).map(|flat| view.position(shape, flat)).collect()
    }

    #[test]
    fn collapsing_keeps_the_walk() {
        let shape = [2, 1, 3, 4];
        let original = [View::dense(&shape), View::broadcast(&[3, 4], 4)];
        let mut views = original.clone();
        let collapsed = View::collapse(&shape, &mut views);
        assert_eq!(collapsed, Shape::from([2, 12]));
        for (before, after) in original.iter().zip(&views) {
            assert_eq!(walk(before, &shape), walk(after, &collapsed));
        }
    }

    #[test]
    fn looking_through_an_array_reads_what_it_held() {
        let transposed = View::dense(&[4, 6]).permuted(&[1, 0]);
        let held = walk(&transposed, &[6, 4]);
        let outer = View::dense(&[3, 2, 4]).stepped(2, 3, -2);
        let direct = outer.through(&[3, 2, 2], &transposed, &[6, 4]).unwrap();
        let expected: Vec<_> = walk(&outer, &[3, 2, 2]).into_iter().map(|at| held[at]).collect();
        assert_eq!(walk(&direct, &[3, 2, 2]), expected);
        assert_eq!(View::dense(&[24]).through(&[24], &transposed, &[6, 4]), None);
    }

    #[test]
    fn a_view_fits_only_inside_its_array() {
        let reversed = View::dense(&[5]).stepped(0, 4, -1);
        assert!(reversed.fits(&[5], 5) && !reversed.fits(&[6], 9) && !reversed.fits(&[5], 4));
    }
}
