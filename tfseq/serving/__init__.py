"""What all tasks share to answer requests: in `tfseq-predict`, in Python and in an export."""
