"""Language models, which bound how unnatural a searched sentence may be."""
