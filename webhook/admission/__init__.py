"""AdmissionReview in and out."""
