//! Prints `code-order.ld`, from the functions that a daemon runs under callgrind. See `scripts/order-code`.

#[path = "../../../benches/common/mod.rs"]
mod common;
mod patterns;
#[path = "../../support/mod.rs"]
mod support;
mod workloads;

use std::collections::BTreeSet;
use std::process::Command;

use patterns::Function;
use support::daemon::binary;

const HEADER: &str = "\
/* Written by scripts/order-code.

   Linux maps a program's code in pieces of 64 kB or more, so code that never runs becomes resident with its
   neighbours. This puts what a daemon does run in one place. A pattern that is missing or stale costs only memory. */";

/// The choice among these is made at run time, and callgrind's CPU lacks the instructions for some.
const FOR_OTHER_CPUS: [&str; 4] =
    ["_R*_3aes8backends*", "_R*_6keccak8backends*", "_R*_4sha26sha*", "_R*_16curve25519_dalek*ifma*"];

/// AWS-LC's assembly has no section for each function, so it is named by file. Those with `_alt`, for CPUs without ADX,
/// stay where they are.
const ASSEMBLY: [&str; 7] = [
    "sha512-x86_64",
    "bignum_madd_n25519",
    "bignum_mod_n25519",
    "curve25519_x25519",
    "curve25519_x25519base",
    "edwards25519_encode",
    "edwards25519_scalarmulbase",
];

fn main() {
    let functions = functions_in_binary();
    let to_publish = workloads::first_publication();
    let later: BTreeSet<_> =
        workloads::checks_changes_and_reports().difference(&to_publish).cloned().collect();

    println!("{HEADER}\nSECTIONS {{\n  .text.daemon : {{");
    print_assembly(".text");
    // A function goes to the first group that matches it.
    print_group("Up to the first publication", patterns::covering(&to_publish, &functions));
    print_group("Cryptography for any CPU", FOR_OTHER_CPUS.map(str::to_owned).into());
    print_group("With health checks, changes and reports", patterns::covering(&later, &functions));
    println!("  }}\n}} INSERT AFTER .text;");
    println!("SECTIONS {{\n  .rodata.daemon : {{");
    print_assembly(".rodata");
    println!("  }}\n}} INSERT AFTER .rodata;");
}

fn print_assembly(section: &str) {
    for file in ASSEMBLY {
        println!("    *-{file}.o({section})");
    }
}

fn print_group(title: &str, patterns: Vec<String>) {
    println!("    /* {title} */\n    *(");
    for pattern in patterns {
        println!(".text*.{pattern}");
    }
    println!("    )");
}

fn functions_in_binary() -> Vec<Function> {
    let listing = support::process::run(Command::new("nm").arg("--print-size").arg(binary()));
    let function = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [_address, size, "t" | "T", symbol] => {
            Some(Function { symbol: symbol.to_owned(), size: usize::from_str_radix(size, 16).unwrap() })
        }
        _ => None,
    };
    let functions: Vec<_> = listing.lines().filter_map(function).collect();
    assert!(!functions.is_empty(), "{} has no symbols", binary().display());
    functions
}
