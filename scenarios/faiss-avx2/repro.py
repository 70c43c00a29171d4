import faiss

print("faiss", faiss.__version__, "imported")
