//! The members of `std::string` that the pip package's `libtensorflow_framework.so.2` exports.
//!
//! The linker binds a C++ program's calls to those, under the version `tensorflow`, and the loader
//! takes no other version in their place. So each is here too, as a jump to libstdc++'s own. The
//! version is not the default one, so no other program can find or link these.

/// The references are weak, since C programs have no libstdc++.
macro_rules! forward {
    ($($prefix:literal: $($member:literal)+;)+) => {$($(
        std::arch::global_asm!(
            concat!(".weak ", $prefix, $member),
            concat!(".globl forward", $prefix, $member),
            concat!(".type forward", $prefix, $member, ", @function"),
            concat!(".symver forward", $prefix, $member, ", ", $prefix, $member, "@tensorflow"),
            concat!("forward", $prefix, $member, ":"),
            concat!("jmp *", $prefix, $member, "@GOTPCREL(%rip)"),
            options(att_syntax),
        );
    )+)+};
}

forward! {
    "_ZNKSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE":
        "4findEPKcm" "4findERKS4_m" "5rfindEPKcm" "6substrEmm" "7compareEPKc";
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE":
        "10_M_replaceEmmPKcm" "6appendEPKc" "6appendEPKcm" "6appendERKS4_" "6assignEPKc"
        "6insertEmPKc" "6insertEmRKS4_" "6insertEmmc" "6resizeEm" "7reserveEm" "9_M_assignERKS4_"
        "9_M_mutateEmmPKcm" "9push_backEc" "C2EPKcmRKS3_" "C2ERKS4_" "C2IPKcvEET_S8_RKS3_" "D2Ev"
        "aSEOS4_" "aSEPKc" "pLEPKc" "pLERKS4_";
    "_ZNSt7__cxx1112basic_stringIwSt11char_traitsIwESaIwEE":
        "14_M_replace_auxEmmmw" "9_M_mutateEmmPKwm";
    "_ZStplIcSt11char_traitsIcESaIcEENSt7__cxx1112basic_stringIT_T0_T1_EE":
        "PKS5_RKS8_" "RKS8_SA_";
}
