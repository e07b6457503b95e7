//! A property of every character, worked out a page at a time as scripts are met.

use std::sync::OnceLock;

const PAGE: usize = 128;
const PAGES: usize = (char::MAX as usize + 1) / PAGE;

pub struct CharTable<T> {
    pages: Box<[OnceLock<Box<[T; PAGE]>>]>,
    property: Box<dyn Fn(char) -> T + Send + Sync>,
}

impl<T> CharTable<T> {
    pub fn new(property: impl Fn(char) -> T + Send + Sync + 'static) -> CharTable<T> {
        CharTable {
            pages: (0..PAGES).map(|_| OnceLock::new()).collect(),
            property: Box::new(property),
        }
    }

    #[inline]
    pub fn get(&self, character: char) -> &T {
        let (page, at) = (character as usize / PAGE, character as usize % PAGE);
        // Surrogates fill whole pages, so the page of a character holds only characters.
        let of =
            |at| (self.property)(char::from_u32((page * PAGE + at) as u32).unwrap_or_default());
        &self.pages[page].get_or_init(|| Box::new(std::array::from_fn(of)))[at]
    }
}
