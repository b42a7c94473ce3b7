"""The freeze protocol (practice, gate, distill, seal, evaluate) and the run directories that it writes."""
