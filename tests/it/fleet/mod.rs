//! Enrolment, certificates, users and the operator API.
