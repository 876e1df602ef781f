mod agents;
mod conformance;
mod made_up;
mod naming;
mod refusals;
