//! The program's JSON, held to the samples of the first release.

use serde_json::Value;

/// Checks that `output` has every key of the sample called `name`, each with a value of the same type.
#[track_caller]
pub fn check_json(name: &str, output: &Value) {
    let samples: Value = serde_json::from_str(include_str!("../released/json-1.json")).unwrap();
    compare(name, samples.pointer(&format!("/{name}")).expect("a sample"), output);
}

#[track_caller]
fn compare(path: &str, sample: &Value, output: &Value) {
    match (sample, output) {
        (Value::Object(sample), Value::Object(output)) => {
            for (key, sample) in sample {
                let path = format!("{path}/{key}");
                compare(&path, sample, output.get(key).unwrap_or_else(|| panic!("{path} is gone")));
            }
        }
        (Value::Array(sample), Value::Array(output)) => {
            output.iter().for_each(|item| compare(path, &sample[0], item));
        }
        // It depends on the host whether these have values.
        (_, Value::Null) if MAY_BE_NULL.iter().any(|key| path.ends_with(key)) => {}
        (Value::Number(sample), Value::Number(_)) if sample.is_f64() || output.is_u64() => {}
        (Value::String(_), Value::String(_)) | (Value::Bool(_), Value::Bool(_)) => {}
        _ => panic!("{path} was like {sample}, and is now {output}"),
    }
}

const MAY_BE_NULL: [&str; 6] =
    ["/driver", "/kernel_driver", "/iommu_group", "/numa_node", "/before", "/after"];
