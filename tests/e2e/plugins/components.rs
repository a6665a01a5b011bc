//! Variants of `dist/echo.wasm`, made without a toolchain.

use std::fs;

use bridge_tests::locations::in_repository;

pub const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";
pub const EMPTY_CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";

pub fn echo() -> Vec<u8> {
    fs::read(in_repository("dist/echo.wasm")).unwrap()
}

/// Echo under another name and version.
pub fn echo_as(name: &str, version: &str) -> Vec<u8> {
    with_manifest(&echo(), &manifest(name, version))
}

pub fn manifest(name: &str, version: &str) -> String {
    let capabilities = r#"[capabilities]
        guidance = ["cancel", "approve", "deny"]"#;
    format!("name = {name:?}\nversion = {version:?}\napi = \"1.0\"\n{capabilities}\n")
}

/// The last manifest in a file is the one that counts.
pub fn with_manifest(component: &[u8], manifest: &str) -> Vec<u8> {
    [component, &custom_section("coder-mcp-bridge:manifest", manifest.as_bytes())].concat()
}

/// With every occurrence of a name changed to another of the same length.
pub fn respelled(mut component: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    for at in 0..component.len() {
        if component[at..].starts_with(old.as_bytes()) {
            component[at..at + old.len()].copy_from_slice(new.as_bytes());
        }
    }
    component
}

/// Megabytes larger, and with thousands of further functions to compile.
pub fn enlarged(component: &[u8]) -> Vec<u8> {
    const FUNCTIONS: usize = 10_000;
    let each = |item: &[u8]| [leb128(FUNCTIONS), item.repeat(FUNCTIONS)].concat();
    // `(func)`: the one type, the type of each function, and each body.
    let types = section(1, &[1, 0x60, 0, 0]);
    let (functions, bodies) = (section(3, &each(&[0])), section(10, &each(&[2, 0, 0x0b])));
    let module = [EMPTY_CORE_MODULE, &types, &functions, &bodies].concat();
    [component, &section(1, &module), &custom_section("padding", &vec![0; 5 << 20])].concat()
}

/// With a further core instance, which has this many tables of a million elements.
pub fn with_tables(component: &[u8], count: usize) -> Vec<u8> {
    let table = [&[0x70, 0][..], &leb128(1_000_000)].concat();
    with_instance(component, &section(4, &[leb128(count), table.repeat(count)].concat()))
}

/// The same with memories of one page.
pub fn with_memories(component: &[u8], count: usize) -> Vec<u8> {
    with_instance(component, &section(5, &[leb128(count), [0, 1].repeat(count)].concat()))
}

fn with_instance(component: &[u8], sections: &[u8]) -> Vec<u8> {
    let module = [EMPTY_CORE_MODULE, sections];
    let instance = [&[1, 0][..], &leb128(core_modules(component)), &[0]].concat();
    [component, &section(1, &module.concat()), &section(2, &instance)].concat()
}

/// With a section that makes it exactly this large.
pub fn padded_to(component: &[u8], size: usize) -> Vec<u8> {
    let room = size - component.len();
    let padding = |length| custom_section("padding", &vec![0; length]);
    [component, &padding(room - (padding(room - 20).len() - (room - 20)))].concat()
}

fn core_modules(component: &[u8]) -> usize {
    let (mut rest, mut count) = (&component[EMPTY_COMPONENT.len()..], 0);
    while let [id, after @ ..] = rest {
        let digits = after.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
        let size =
            after[..digits].iter().rfold(0, |size, byte| size << 7 | usize::from(byte & 0x7f));
        (rest, count) = (&after[digits + size..], count + usize::from(*id == 1));
    }
    count
}

fn custom_section(name: &str, content: &[u8]) -> Vec<u8> {
    section(0, &[&leb128(name.len()), name.as_bytes(), content].concat())
}

fn section(id: u8, content: &[u8]) -> Vec<u8> {
    [&[id][..], &leb128(content.len()), content].concat()
}

fn leb128(number: usize) -> Vec<u8> {
    match number {
        ..0x80 => vec![number as u8],
        _ => [vec![number as u8 | 0x80], leb128(number >> 7)].concat(),
    }
}
