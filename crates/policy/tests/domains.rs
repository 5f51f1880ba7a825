use podfence_policy::{DomainName, DomainPattern};

fn pattern(text: &str) -> DomainPattern {
    text.parse().unwrap()
}

#[test]
fn a_star_stands_for_whole_labels_and_neither_case_nor_a_final_dot_matters() {
    for (rule, name, matches) in [
        ("example.com", "example.com", true),
        ("Example.COM.", "eXample.com", true),
        ("example.com", "EXAMPLE.com.", true),
        ("example.com", "www.example.com", false),
        ("example.com", "badexample.com", false),
        ("*.example.com", "www.example.com", true),
        ("*.example.com.", "a.b.Example.com", true),
        ("*.example.com", "example.com", false),
        ("*.example.com", "badexample.com", false),
        ("*.example.com", "www.example.com.evil.test", false),
    ] {
        let (rule, name) = (pattern(rule), name.parse::<DomainName>().unwrap());
        assert_eq!(rule.matches(&name), matches, "{rule} {name}");
        assert_eq!(name.patterns().any(|each| each == rule), matches, "{rule} {name}");
    }
}

#[test]
fn a_pattern_covers_those_that_match_no_more() {
    let covers = |wide, narrow| pattern(wide).covers(&pattern(narrow));
    assert!(
        covers("*.a.test", "*.a.test") && covers("*.a.test", "*.b.a.test") && covers("*.a.test", "b.a.test")
    );
    assert!(
        !covers("b.a.test", "*.a.test") && !covers("*.a.test", "a.test") && !covers("*.b.a.test", "*.a.test")
    );
}

#[test]
fn what_is_no_pattern_is_refused_with_the_cause() {
    let (long_label, long_name) = (format!("{}.com", "a".repeat(64)), "a.".repeat(127) + "a");
    for (text, cause) in [
        ("*example.com", "whole first label"),
        ("a.*.com", "whole first label"),
        ("**.example.com", "whole first label"),
        ("*.com", "two labels"),
        ("localhost", "two labels"),
        ("https://example.com", "no scheme"),
        ("example.com:443", "no scheme"),
        ("bücher.example", "xn--"),
        ("example.com ", "only letters"),
        ("example..com", "empty"),
        ("example.com..", "empty"),
        ("", "empty"),
        ("-a.com", "starts or ends"),
        (&long_label, "63"),
        (&long_name, "253"),
    ] {
        let error = text.parse::<DomainPattern>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_label_on_the_wire_cannot_pass_for_two_or_for_a_star() {
    let name = |labels: &[&str]| DomainName::from_labels(labels.iter().map(|label| label.as_bytes()));
    assert_eq!(name(&["API", "example", "com"]), "api.example.com".parse().ok());
    assert_eq!(
        [name(&["api.example", "com"]), name(&["*", "example", "com"]), name(&[])],
        [None, None, None]
    );
}
