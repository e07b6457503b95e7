//! Keras models to graphs.
//!
//! A `.keras` archive, an HDF5 file and a TensorFlow.js layers model are each a configuration and
//! weights. A reader in `files` gives both as a [`Saved`]. The configuration becomes a tree of
//! layers, the weights are dealt out to those, and each call of a layer adds TensorFlow ops as its
//! entry in `layers` or `ops` says. Where versions of Keras differ, a model gets the meaning that
//! it had in the version that saved it.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod builder;
mod call;
mod definition;
mod files;
mod hdf5;
mod import;
mod json;
mod layer;
mod layers;
mod ops;
mod policy;
mod scan;
mod setting;
mod tensor;
mod weights;
mod wiring;

pub use builder::TRAINABLE;
pub use files::{Saved, Version, weights_alone};
pub use import::{Imported, Port};
