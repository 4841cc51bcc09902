//! `#[derive(Element)]`, which the crate `ompi` exports and documents. It only lists a struct's
//! fields for `ompi::element!`, which proves that the struct is sound to send.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, parse_macro_input};

#[proc_macro_derive(Element)]
#[allow(missing_docs, reason = "rustdoc would add it to the text in `ompi`")]
pub fn element(input: TokenStream) -> TokenStream {
    let DeriveInput { ident, generics, data, .. } = parse_macro_input!(input);
    let refusal = match data {
        _ if !generics.params.is_empty() => {
            "a generic struct cannot derive `Element`; apply `ompi::element!` to each instance"
        }
        Data::Struct(data) if data.fields.is_empty() => {
            "a struct with no field has nothing to send"
        }
        Data::Struct(data) => {
            let fields = data.fields.members();
            return quote!(::ompi::element!(#ident { #(#fields),* });).into();
        }
        Data::Enum(_) | Data::Union(_) => {
            "only a struct can be an `Element`, since any bytes may arrive; send a number in its \
             place, or use `send_value`"
        }
    };
    Error::new(ident.span(), refusal).into_compile_error().into()
}
