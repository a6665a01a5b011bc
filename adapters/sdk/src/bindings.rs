//! The types generated from the WIT package.

wit_bindgen::generate!({
    path: "../../wit",
    world: "adapter",
    pub_export_macro: true,
    export_macro_name: "export_component",
    default_bindings_module: "adapter_sdk::bindings",
    additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
});
