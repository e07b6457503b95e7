//! The `tenrec` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    tenrec_cli::main(std::env::args_os().collect()).into()
}
