use podfence_policy::names::*;

#[track_caller]
fn check(rule: fn(&str) -> bool, longest: usize, valid: &[&str], invalid: &[&str]) {
    for text in valid.iter().chain(&[&*"x".repeat(longest)]) {
        assert!(rule(text), "{text:?} is refused");
    }
    for text in invalid.iter().chain(&["-a", "a-", "a b", "a\n", "\u{e9}", &*"x".repeat(longest + 1)]) {
        assert!(!rule(text), "{text:?} is accepted");
    }
}

#[test]
fn each_rule_takes_what_the_api_server_takes() {
    check(is_dns_label, 63, &["a", "0", "a--1"], &["", "A", "a.b", "a_b"]);
    check(is_dns_subdomain, 253, &["a", "a-1.b.c"], &["", "A", "a..b", "a.", "a.-b", "a_b"]);
    check(is_qualified_name, 63, &["A_b.c", "example.com/B"], &["", "/a", "a/", "A/b", "a/b/c", "a/_b"]);
    check(is_label_value, 63, &["", "1", "A_b.c-d"], &["a/b", ".a", "a_"]);
    check(is_port_name, 15, &["a", "8-a", "h2c"], &["", "80", "80-90", "a--b", "Http", "a_b"]);
}

#[test]
fn printable_escapes_what_reverses_or_hides_text_and_leaves_what_shows() {
    let escaped = printable("a\u{202e}b\u{200d}\u{1b}\n\u{9b}\u{e0041}\u{3164}");
    assert_eq!(escaped, r"a\u{202e}b\u{200d}\u{1b}\n\u{9b}\u{e0041}\u{3164}");
    for text in [&escaped, r#"é 日本 → "a" 'b' \"#] {
        assert_eq!(printable(text), text);
    }
    assert_eq!(printable_json("[\n\"é\u{202e}\u{e0041}\"]"), "[\n\"é\\u202e\\udb40\\udc41\"]");
}
