//! Our declarations of libfabric's interface, against the headers that the C compiler finds. Set
//! `CPATH` to try those of another release.

#[path = "../src/abi/mod.rs"]
mod abi;

use std::io::Write;
use std::process::{Command, Output, Stdio};

const HEADERS: &str = "fabric fi_atomic fi_cm fi_collective fi_domain fi_endpoint fi_eq fi_rma \
                       fi_tagged fi_trigger providers/fi_log providers/fi_prov";

fn compile(checks: &str) -> Output {
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-w", "-xc", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut compiler = compiler.spawn().expect("a C compiler");
    let includes: String =
        HEADERS.split_whitespace().map(|it| format!("#include <rdma/{it}.h>\n")).collect();
    compiler.stdin.take().unwrap().write_all((includes + checks).as_bytes()).unwrap();
    compiler.wait_with_output().unwrap()
}

/// Asserts `claim`, if the headers are of version `since` or later.
fn check(since: u32, claim: &str) -> String {
    format!(
        "#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= {since}\n\
         _Static_assert({claim}, \"{claim}\");\n#endif\n"
    )
}

#[track_caller]
fn assert_compiles(checks: &str) {
    let output = compile(checks);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_field_has_its_offset_and_size() {
    let mut checks = String::new();
    for &(name, size, fields) in abi::STRUCTS.iter().chain(abi::TABLES) {
        for &(field, since, offset, size) in fields {
            let field = field.trim_start_matches("r#");
            checks += &check(since, &format!("offsetof(struct {name}, {field}) == {offset}"));
            checks += &check(since, &format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
        let newest = fields.iter().map(|field| field.1).max().unwrap();
        checks += &check(newest, &format!("sizeof(struct {name}) == {size}"));
    }
    assert_compiles(&checks);
}

#[test]
fn every_constant_has_its_value() {
    let claim = |&(name, since, value): &(&str, u32, u64)| {
        check(since, &format!("(uint64_t){name} == {value}ULL"))
    };
    assert_compiles(&abi::VALUES.iter().map(claim).collect::<String>());
}

#[test]
fn a_wrong_offset_is_caught() {
    let complaint = compile(&check(abi::version(1, 17), "offsetof(struct fid, ops) == 1")).stderr;
    assert!(String::from_utf8_lossy(&complaint).contains("offsetof(struct fid, ops) == 1"));
}
