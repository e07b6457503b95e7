//! Compiling patterns in RE2's syntax, which TensorFlow uses, with the `regex` crate.
//!
//! The two agree on how matching works and on most of the syntax. But RE2's `\d`, `\s`, `\w` and
//! `\b` are ASCII, its classes do not nest, and it reads more punctuation as itself.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

use regex::bytes::{Regex, RegexBuilder};
use rustc_hash::FxHashMap;

use crate::prelude::*;

/// How many compiled patterns a thread keeps.
const CACHE_SIZE: usize = 64;
const MAX_REPEAT: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Extent {
    Anywhere,
    WholeText,
}

pub(crate) fn compile(pattern: &Bytes, extent: Extent) -> Result<Rc<Regex>> {
    thread_local! {
        static CACHE: RefCell<FxHashMap<(Bytes, Extent), Rc<Regex>>> = RefCell::default();
    }
    if let Some(regex) = CACHE.with_borrow(|cache| cache.get(&(pattern.clone(), extent)).cloned()) {
        return Ok(regex);
    }
    let place = || format!("pattern '{}'", String::from_utf8_lossy(pattern));
    let regex = Rc::new(build(pattern, extent).map_err(|error| error.within(place()))?);
    CACHE.with_borrow_mut(|cache| {
        if cache.len() == CACHE_SIZE {
            cache.clear();
        }
        cache.insert((Bytes::copy_from_slice(pattern), extent), regex.clone());
    });
    Ok(regex)
}

fn build(pattern: &[u8], extent: Extent) -> Result<Regex> {
    let rest = str::from_utf8(pattern).map_err(|_| err!("it is not valid UTF-8"))?;
    let translated = Translator { rest, output: String::new() }.translate()?;
    let source = match extent {
        Extent::Anywhere => translated,
        Extent::WholeText => format!(r"\A(?:{translated})\z"),
    };
    // The error's other lines quote the translation, which the user has never seen.
    RegexBuilder::new(&source).build().map_err(|error| {
        let text = error.to_string();
        err!("{}", text.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

struct Translator<'a> {
    rest: &'a str,
    output: String,
}

/// What an escape or a member of a class stands for.
enum Atom {
    Character(char),
    /// Already in the `regex` crate's syntax.
    Class(String),
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// The text before the next `end`, which is consumed too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (inside, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(inside)
    }

    fn emit(&mut self, atom: Atom) {
        match atom {
            Atom::Character(character) => _ = write!(self.output, r"\x{{{:x}}}", character as u32),
            Atom::Class(class) => self.output += &class,
        }
    }

    fn translate(mut self) -> Result<String> {
        let (mut depth, mut follows_repeat) = (0usize, false);
        while !self.rest.is_empty() {
            let repeat = self.repeat()?;
            ensure!(!(follows_repeat && repeat.is_some()), "a repetition is repeated");
            follows_repeat = repeat.is_some();
            if let Some(repeat) = repeat {
                self.output += repeat;
                continue;
            }
            match self.next().unwrap_or_default() {
                '\\' => self.outer_escape()?,
                '[' => self.class()?,
                '(' => {
                    depth += 1;
                    let opening = if self.eat("?") { "(?" } else { "(" };
                    let flags = self.rest.trim_start_matches(['i', 'm', 's', 'U', '-']);
                    ensure!(
                        opening == "(" || flags.starts_with([':', ')', 'P', '<']),
                        "a group has an unknown flag"
                    );
                    self.output += opening;
                }
                ')' => {
                    depth = depth.checked_sub(1).ok_or_else(|| err!("a ')' closes nothing"))?;
                    self.output.push(')');
                }
                brace @ ('{' | '}' | ']') => self.emit(Atom::Character(brace)),
                other => self.output.push(other),
            }
        }
        Ok(self.output)
    }

    /// A repetition operator, with the `?` that makes it lazy. Braces that hold no counts are text.
    fn repeat(&mut self) -> Result<Option<&'a str>> {
        let start = self.rest;
        if !(self.eat("*") || self.eat("+") || self.eat("?")) {
            let Some((inside, rest)) = start.strip_prefix('{').and_then(|s| s.split_once('}'))
            else {
                return Ok(None);
            };
            let (low, high) = inside.split_once(',').unwrap_or((inside, ""));
            if low.is_empty() || !low.bytes().chain(high.bytes()).all(|byte| byte.is_ascii_digit())
            {
                return Ok(None);
            }
            let fits = |n: &str| n.is_empty() || n.parse().is_ok_and(|n: u32| n <= MAX_REPEAT);
            ensure!(fits(low) && fits(high), "a repetition count is above {MAX_REPEAT}");
            self.rest = rest;
        }
        self.eat("?");
        Ok(Some(&start[..start.len() - self.rest.len()]))
    }

    fn outer_escape(&mut self) -> Result<()> {
        const SPECIAL: [[&str; 2]; 5] =
            [["b", r"(?-u:\b)"], ["B", r"(?-u:\B)"], ["A", r"\A"], ["z", r"\z"], ["C", "(?s-u:.)"]];
        if let Some([_, meaning]) = SPECIAL.iter().find(|[letter, _]| self.eat(letter)) {
            self.output += meaning;
        } else if self.eat("Q") {
            let quoted = self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest));
            quoted.chars().for_each(|character| self.emit(Atom::Character(character)));
        } else {
            let atom = self.escape()?;
            self.emit(atom);
        }
        Ok(())
    }

    /// What follows a backslash, inside a class or outside.
    fn escape(&mut self) -> Result<Atom> {
        let start = self.rest;
        let letter = self.next().ok_or_else(|| err!("it ends in a backslash"))?;
        let class = |members: &str| {
            let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
            Ok(Atom::Class(format!("[{negation}{members}]")))
        };
        let is_octal = |byte: &u8| (b'0'..=b'7').contains(byte);
        let code = match letter {
            'd' | 'D' => return class("0-9"),
            's' | 'S' => return class(r"\t\n\f\r "),
            'w' | 'W' => return class("0-9A-Za-z_"),
            'p' | 'P' => {
                let name = if self.eat("{") {
                    self.until("}").map(String::from)
                } else {
                    self.next().map(String::from)
                };
                let name = name.unwrap_or_default();
                let (kind, name) = name.strip_prefix('^').map_or(('p', &*name), |name| ('P', name));
                return class(&format!(r"\{kind}{{{name}}}"));
            }
            '0'..='7' => {
                let (digits, rest) =
                    start.split_at(start.bytes().take(3).take_while(is_octal).count());
                self.rest = rest;
                // A single digit would be a back reference.
                u32::from_str_radix(digits, 8).ok().filter(|_| letter == '0' || digits.len() > 1)
            }
            'x' => {
                let digits = if self.eat("{") {
                    self.until("}")
                } else {
                    self.rest.get(..2).filter(|digits| self.eat(digits))
                };
                digits.and_then(|digits| u32::from_str_radix(digits, 16).ok())
            }
            _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Some(letter.into()),
            // C's control characters, in the order of their codes from 7.
            _ => "a tnvfr".find(letter).map(|position| 7 + position as u32),
        };
        let character = code.and_then(char::from_u32);
        character.map(Atom::Character).ok_or_else(|| err!("the escape '\\{letter}' is invalid"))
    }

    fn member(&mut self) -> Result<Atom> {
        match self.next().ok_or_else(|| err!("a '[' is never closed"))? {
            '\\' => self.escape(),
            character => Ok(Atom::Character(character)),
        }
    }

    fn class(&mut self) -> Result<()> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.output += opening;
        loop {
            if self.rest.starts_with("[:")
                && let Some(name) = self.until(":]")
            {
                const NAMES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct \
                                     space upper word xdigit";
                let bare = name.trim_start_matches(['[', ':', '^']);
                ensure!(NAMES.split(' ').any(|known| known == bare), "there is no class '{bare}'");
                self.emit(Atom::Class(format!("{name}:]")));
            } else {
                let first = self.member()?;
                let is_range = matches!(first, Atom::Character(_))
                    && !self.rest.starts_with("-]")
                    && self.eat("-");
                self.emit(first);
                if is_range {
                    let last @ Atom::Character(_) = self.member()? else {
                        bail!("a range ends in a class")
                    };
                    self.output.push('-');
                    self.emit(last);
                }
            }
            if self.eat("]") {
                self.output.push(']');
                return Ok(());
            }
        }
    }
}
