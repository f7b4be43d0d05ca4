#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| kube_node_agent::fuzz(bytes));
