//! The list of network transports, and the static dispatch over those that are open.
//!
//! To add a transport, implement [`NetworkTransport`](super::transport::NetworkTransport), add a
//! line to the list at the end of this file, and have start-up open it.

/// Defines [`Kind`], [`Components`] and `each_open!`. `$d` is a dollar sign, for the inner macro.
macro_rules! components {
    ($d:tt $($module:ident::$kind:ident = $key:literal,)+) => {
        /// Names a network transport. It is for start-up: other code asks for a link's
        /// [`Capabilities`](super::Capabilities).
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $(#[doc = stringify!($module)] $kind,)+
        }

        impl Kind {
            /// Every transport, best first.
            pub const ALL: [Self; [$($key),+].len()] = [$(Self::$kind),+];

            /// The versioned key under which a process publishes its address on this transport.
            pub fn address_key(self) -> &'static str {
                [$($key),+][self as usize]
            }
        }

        /// The network transports that a process has opened.
        #[derive(Default)]
        pub struct Components {
            $(#[doc = stringify!($module)] pub $module: Option<Box<super::$module::$kind>>,)+
        }

        impl Components {
            /// Forgets a transport without running its destructor.
            pub(super) fn leak(&mut self, kind: Kind) {
                match kind {
                    $(Kind::$kind => std::mem::forget(self.$module.take()),)+
                }
            }
        }

        /// Runs the body for each open transport of a reference to [`Components`], best first.
        macro_rules! each_open {
            ($d open:expr, |$d which:pat_param, $d transport:ident| $d body:expr) => {{
                let $crate::btl::Components { $($module),+ } = $d open;
                $(if let ($d which, Some($d transport)) = ($crate::btl::Kind::$kind, $module) {
                    $d body;
                })+
            }};
        }
        pub(super) use each_open;
    };
}

/// The first `Some` that the body gives for an open transport.
macro_rules! find_open {
    ($open:expr, |$kind:pat_param, $transport:ident| $body:expr) => {
        'search: {
            $crate::btl::components::each_open!($open, |$kind, $transport| {
                if let found @ Some(_) = $body {
                    break 'search found;
                }
            });
            None
        }
    };
}

/// Evaluates the body with the transport that owns `$link`, and with the link's index there.
macro_rules! with_link {
    ($open:expr, $link:expr, |$transport:ident, $index:pat_param| $body:expr) => {
        $crate::btl::components::find_open!($open, |_, $transport| match $transport.index($link) {
            Some($index) => Some($body),
            None => None,
        })
    };
}
pub(super) use {find_open, with_link};

components! {$
    openib::Openib = "btl.openib.1",
    tcp::Tcp = "btl.tcp.1",
}
