from lcl_torch.cli import predict

if __name__ == "__main__":
    predict()
