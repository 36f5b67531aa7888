//! An API's declarations, one to a line, from rustdoc's pages. Unlike rustdoc's JSON, those have the
//! members of the types that are re-exported from inner crates.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use regex_lite::Regex;

macro_rules! regex {
    ($pattern:literal) => {{
        static REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).unwrap());
        &*REGEX
    }};
}

/// It fails if a declaration names a type that users cannot.
pub fn read(folder: &Path) -> Result<BTreeSet<String>> {
    let (all, mut lines) = (fs::read_to_string(folder.join("all.html"))?, BTreeSet::new());
    let items = regex!(r#"<li><a href="([^"]+\.html)">([^<]+)</a>"#).captures_iter(&all);
    for (_, [file, path]) in items.map(|it| it.extract()) {
        let page = fs::read_to_string(folder.join(file))?;
        let (own, members) = declarations(&page).with_context(|| format!("cannot read {file}"))?;
        // The adapter is the one place for another crate's types.
        for html in members.iter().chain([&own]).filter(|_| !path.starts_with("smoltcp::")) {
            if let Some(name) = stranger(html, &page) {
                bail!("{path} shows the {name} of another crate: {}", text(html));
            }
        }
        let members = members.into_iter().map(text);
        lines.extend(
            split(&text(own), &page).into_iter().chain(members).map(|it| format!("{path}: {it}")),
        );
    }
    Ok(lines)
}

/// The HTML of an item's own declaration, and of its methods, constants and implementations.
fn declarations(page: &str) -> Option<(&str, Vec<&str>)> {
    let (_, rest) = page.split_once(r#"<pre class="rust item-decl">"#)?;
    let (own, rest) = rest.split_once("</pre>")?;
    let mut members = Vec::new();
    for section in rest.split(r#"<h2 id=""#).skip(1) {
        let headers = section.split(r#" class="code-header">"#).skip(1);
        let headers = headers.filter_map(|it| Some(it.split_once("</h")?.0));
        // A constant's value may be spelled with private names.
        let headers = headers.map(|it| match it.split_once(" = ") {
            Some((name, _)) if name.contains(r#"class="constant""#) => name,
            _ => it,
        });
        let is = |html: &str, pattern: &Regex| pattern.is_match(&text(html));
        match section.split_once('"')?.0 {
            "implementations" => members.extend(headers.filter(|it| !it.starts_with("impl"))),
            "trait-implementations" => {
                let headers =
                    headers.filter(|it| !is(it, regex!(" (Drop|StructuralPartialEq) for")));
                members.extend(headers.filter(|it| is(it, regex!("^(impl|type)"))));
            }
            "synthetic-implementations" => {
                members.extend(headers.filter(|it| is(it, regex!(" (Send|Sync) for"))));
            }
            // Inner crates implement our traits for their own types too.
            "foreign-impls" => members.extend(
                headers.filter(|it| it.starts_with("impl") && stranger(it, page).is_none()),
            ),
            id if id.starts_with("required-") || id.starts_with("provided-") => {
                members.extend(headers)
            }
            _ => {}
        }
    }
    Some((own, members))
}

/// A declaration's lines. Where one more member would break programs, all are on one line.
fn split(own: &str, page: &str) -> Vec<String> {
    let own = own.trim_end_matches("(/* private fields */);");
    let Some((head, body)) = own.split_once(" { ") else { return vec![own.into()] };
    if head.contains("trait ") {
        let required = regex!(r#"<section id="tymethod\.(\w+)""#).captures_iter(page);
        let names = Vec::from_iter(required.map(|it| it.extract::<1>().1[0]));
        return vec![format!("{head} {{ {} }}", names.join(", "))];
    }
    if !head.contains("non_exhaustive") && !body.contains("private fields") {
        return vec![own.into()];
    }
    let members = regex!(r"\w(?:[^,({<}]|\([^)]*\)|\{[^}]*\}|<[^>]*>)*").find_iter(body);
    let members =
        members.map(|it| it.as_str().trim()).filter(|it| !it.starts_with("private fields"));
    [head].into_iter().chain(members).map(String::from).collect()
}

/// The first type in `html` that is neither in this crate nor in the standard library.
fn stranger(html: &str, page: &str) -> Option<String> {
    let known = regex!(
        r##"<a [^>]*(title="\w+ (barewire|core|alloc|std)::|href="(#|https://doc.rust-lang.org))[^<]*</a>"##
    );
    let rest = text(&known.replace_all(html, " "));
    let rest = regex!(r"(struct|enum|trait) \w+|\w+ = |//.*").replace_all(&rest, "");
    let mut names = regex!(r"\b[A-Z]\w+").find_iter(&rest).map(|it| it.as_str());
    let is_variant = |name: &str| page.contains(&format!(r#"id="variant.{name}""#));
    names.find(|name| !["Self", "Sealed"].contains(name) && !is_variant(name)).map(String::from)
}

/// The declaration on one line, without the names of its parameters, which no caller relies on.
fn text(html: &str) -> String {
    let html = &html.replace("<div", " <div").replace("</div>", " ");
    let text =
        regex!(r"<summary.*?</summary>|<a [^>]*tooltip.*?</a>|<[^>]*>").replace_all(html, "");
    let text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let text = text.replace("( ", "(").replace(", )", ")").replace(", }", " }").replace("pub ", "");
    if text.contains("fn ") { regex!(r"\b[a-z_]+: ").replace_all(&text, "").into() } else { text }
}
