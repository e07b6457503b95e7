//! The writing system that a character belongs to.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use unicode_script::Script;

use crate::prelude::*;

/// ISO 15924 codes, in the order in which ICU numbers them. No character has those with a dash.
const CODES: &str = "\
    Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani \
    Hang Hebr Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml \
    Telu Thaa Thai Tibt Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar - \
    Bugi Glag Khar Sylo Talu Tfng Xpeo Bali Batk - Brah Cham - - - - Egyp - - - Hmng Hung - Java \
    Kali - - Lepc Lina Mand - Mero Nkoo Orkh Perm Phag Phnx Plrd - - - - - - Vaii - Xsux - Zzzz \
    Cari - Lana Lyci Lydi Olck Rjng Saur Sgnw Sund - Mtei Armi Avst Cakm - Kthi Mani Phli Phlp - \
    Prti Samr Tavt - - Bamu Lisu - Sarb Bass Dupl Elba Gran - - Mend Merc Narb Nbat Palm Sind \
    Wara - - Mroo Nshu Shrd Sora Takr Tang - Hluw Khoj Tirh Aghb Mahj Ahom Hatr Modi Mult Pauc \
    Sidd Adlm Bhks Marc Newa Osge - - - Gonm Soyo Zanb Dogr Gong Maka Medf Rohg Sogd Sogo Elym \
    Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi Nagm - Gara Gukh Krai Onao \
    Sunu Todr Tutg";

static NUMBERS: LazyLock<FxHashMap<&str, i32>> =
    LazyLock::new(|| CODES.split(' ').zip(0..).collect());

pub(super) const OPS: &[Op] = &[Op::new("UnicodeScript", "input: int32 -> output: int32", "")
    .infer(infer::like_input)
    .host(|cx| {
        let scripts: Vec<i32> = cx.input(0).as_slice()?.iter().map(script).collect();
        Ok(smallvec![Value::from_slice(cx.input(0).shape(), &scripts)?])
    })];

/// -1 for a number that is not a code point.
pub(crate) fn script(&code: &i32) -> i32 {
    if !(0..=char::MAX as i32).contains(&code) {
        return -1;
    }
    let script = char::from_u32(code as u32).map_or(Script::Unknown, Script::from);
    *NUMBERS.get(script.short_name()).unwrap_or(&NUMBERS[Script::Unknown.short_name()])
}
