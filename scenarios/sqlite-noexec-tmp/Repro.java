import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;

/** The first connection makes the driver unpack its native library and load it. */
public class Repro {
    public static void main(String[] args) throws Exception {
        try (Connection connection = DriverManager.getConnection("jdbc:sqlite::memory:");
                ResultSet row = connection.createStatement().executeQuery("select sqlite_version(), 1 + 2")) {
            row.next();
            System.out.println("SQLite " + row.getString(1) + " computed " + row.getInt(2));
        }
    }
}
