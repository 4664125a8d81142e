"""The admission webhooks, which answer the API server's AdmissionReviews."""
