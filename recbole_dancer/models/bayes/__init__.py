"""BayesTMTF: TMTF with implicit feedback and calendar terms, fitted by Gibbs sampling."""
