//! One row of the route table: an axum handler, who may call it, and what the OpenAPI document says of it.

use axum::{extract::Request, handler::Handler, response::Response};
use futures::future::BoxFuture;
use http::{Method, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::{extract::ApiCall, response::JSON, types::Role};

type SchemaOf = fn(&mut SchemaGenerator) -> Schema;
type Responding = BoxFuture<'static, Response>;

/// What a browser, which has no client certificate, must show to call a route.
#[derive(Clone, Copy, PartialEq)]
pub enum BrowserCredential {
    SignInLink,
    Session,
}

pub struct Route {
    /// `None` accepts any method.
    pub method: Option<Method>,
    pub path: &'static str,
    /// The least role that may call it.
    pub role: Role,
    /// Its name in the audit trail, the metrics and the OpenAPI document.
    pub action: &'static str,
    /// Its axum state is an [`ApiCall`], which the router makes only after the role check.
    pub handler: Box<dyn Fn(Request, ApiCall) -> Responding + Send + Sync>,
    /// `None` closes the route to browsers.
    pub browser: Option<BrowserCredential>,
    /// Whether it needs no credentials, as it is a step in getting them.
    pub is_public: bool,
    /// Whether the audit trail has only its refusals.
    pub is_routine: bool,
    accepts_query_method: bool,
    /// `None` leaves the route out of the OpenAPI document.
    pub summary: Option<&'static str>,
    pub query: Option<SchemaOf>,
    pub body: Option<SchemaOf>,
    pub status: StatusCode,
    /// The media type of a response that has a body, and its schema if it has one.
    pub response: Option<(&'static str, Option<SchemaOf>)>,
}

impl Route {
    pub fn new<T>(
        method: Method,
        path: &'static str,
        role: Role,
        action: &'static str,
        handler: impl Handler<T, ApiCall, Future = Responding>,
    ) -> Self {
        Self {
            status: if method == Method::DELETE { StatusCode::NO_CONTENT } else { StatusCode::OK },
            is_public: false,
            is_routine: role == Role::Viewer && method == Method::GET,
            method: Some(method),
            path,
            role,
            action,
            handler: Box::new(move |request, call| handler.clone().call(request, call)),
            browser: None,
            accepts_query_method: false,
            summary: None,
            query: None,
            body: None,
            response: None,
        }
    }

    /// Not left to axum's method routing, which would answer `HEAD` with the `GET` handler.
    pub fn accepts(&self, method: &Method) -> bool {
        self.method.as_ref().is_none_or(|own| own == method) || (self.accepts_query_method && method == Method::QUERY)
    }

    pub fn any_method(self) -> Self {
        Self { method: None, ..self.audited() }
    }

    /// For a viewer's GET that reaches a site.
    pub fn audited(self) -> Self {
        Self { is_routine: false, ..self }
    }

    pub fn public(self) -> Self {
        Self { is_public: true, is_routine: true, ..self }
    }

    pub fn for_browsers(self, credential: BrowserCredential) -> Self {
        Self { browser: Some(credential), ..self }
    }

    pub fn summary(self, summary: &'static str) -> Self {
        Self { summary: Some(summary), ..self }
    }

    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    /// For a handler that takes a [`LongQuery`](super::extract::LongQuery), and so the method `QUERY` too.
    pub fn long_query<T: JsonSchema>(self) -> Self {
        Self { accepts_query_method: true, ..self.query::<T>() }
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn returns<T: JsonSchema>(self) -> Self {
        self.returns_as(JSON, Some(SchemaGenerator::subschema_for::<T>))
    }

    /// For a response that is not one JSON value.
    pub fn returns_as(self, media_type: &'static str, schema: Option<SchemaOf>) -> Self {
        Self { response: Some((media_type, schema)), status: StatusCode::OK, ..self }
    }

    pub fn returns_nothing(self) -> Self {
        Self { status: StatusCode::NO_CONTENT, ..self }
    }

    /// For a route that answers 101, and then carries bytes.
    pub fn upgrades(self) -> Self {
        Self { status: StatusCode::SWITCHING_PROTOCOLS, ..self }
    }
}
