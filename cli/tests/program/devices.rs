use crate::process::run;

#[test]
fn devices_says_the_same_in_text_and_in_json() {
    let (text, json) = (run("devices").output, run("devices --json").json());
    let entries = ["nics", "kinds"].iter().flat_map(|key| json[key].as_array().unwrap());
    for entry in entries {
        let port = entry["port"].as_str().unwrap();
        let line = text.lines().find(|line| line.starts_with(port)).unwrap();
        assert_eq!(line.contains(" usable "), entry["usable"] == true, "{line}");
        assert_eq!(entry["blockers"].as_array().unwrap().is_empty(), entry["usable"] == true);
    }
    assert!(text.contains("udp               usable"), "{text}");
}
